"""Gower's distance, and tables of categories, against R's daisy and a brute force."""

import json

import numpy as np
import oracle
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse
from support import DTYPES, TOLERANCES, assert_accurate

import gpubound as gb
from gpubound.cli import main

NAN = np.nan
SMALL = pd.DataFrame(
    {
        "age": [20, 25, NAN, 60, 50, 70],
        "colour": ["r", "r", "b", "b", "g", None],
        "owner": [True, True, True, False, False, True],
    }
)
SIZES = ["XS", "S", "M", "L", "XL"]
TYPED = SMALL.assign(
    size=pd.Categorical(["S", "XL", None, "M", "XL", "S"], SIZES, ordered=True),
    same=[3, 3, NAN, 3, 3, 3],
    shop=pd.Categorical([10, 500, 10, 20, 500, 20]),
)
HALVES = [0, 0, 0, 1, 1, 1]
# From R's silhouette(labels, daisy(table, "gower")), with the booleans as a factor.
SMALL_IN_R = [0.652173913043478, 0.633587786259542, 0, 0.357142857142857, 0.388888888888889]
SMALL_IN_R += [-0.512820512820513]
TYPED_IN_R = [0.447604790419162, 0.115657216494845, 0.307692307692308, 0.4352, 0.204580152671756, 0]

N, CODES = 60, [2, 3]
LABELS = np.arange(N) % 3
WORDS = np.array(["red", "green", "blue", "None"], object)


def compute_gower(X, categorical=CODES):
    X = np.asarray(X, np.float64)
    total, count = np.zeros((2, len(X), len(X)))
    for k, column in enumerate(X.T):
        if not np.isnan(column).all():
            differences = np.abs(column[:, None] - column)
            count += ~np.isnan(differences)
            total += (
                differences > 0
                if k in categorical
                else np.nan_to_num(differences / (np.nanmax(differences) or 1))
            )
    return total / count


def make_mixed_data(n=N, dtype="float64"):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(1e3, 1, n), rng.integers(-2, 3, n), rng.integers(0, 4, (n, 2))]
    X[:, 1:][rng.random((n, 3)) < 0.2] = NAN
    return X.astype(dtype)


def make_frame(X):
    text_columns = {f"c{k}": [None if x != x else WORDS[int(x)] for x in X[:, k]] for k in CODES}
    return pd.DataFrame({"x": X[:, 0], "y": X[:, 1]} | text_columns)


FRAME, D = make_frame(make_mixed_data()), compute_gower(make_mixed_data())
SCORE = pytest.approx(oracle.compute_silhouettes(D, LABELS).mean(), abs=1e-12)


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def assert_matches_brute_force(backend_config, n, dtype):
    X, labels = (
        np.c_[make_mixed_data(n, dtype), np.tile(np.array([NAN, 7], dtype), (n, 1))],
        np.arange(n) % 3,
    )
    expected, options = compute_gower(X), {"metric": "gower", "categorical": CODES}
    actual = backend_config.call(gb.pairwise_distances, X, **options)
    np.testing.assert_allclose(actual, expected, rtol=TOLERANCES[dtype][0], atol=1e-14)
    values = backend_config.call(gb.silhouette_samples, X, labels, **options)
    assert_accurate(values, oracle.compute_silhouettes(expected, labels), dtype)
    bounds = backend_config.call(gb.upper_bound_samples, X, 4, **options)
    assert_accurate(bounds, oracle.compute_bounds(expected, 4), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_backend_configuration(backend_config, dtype):
    assert_matches_brute_force(backend_config, 131, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_triton_kernels(triton_config, dtype):
    assert_matches_brute_force(triton_config, 19, dtype)


WEIGHTS = [0.3, 2, 7, 0.01]


def compute_weighted_gower(X, weights):
    """Evaluate the formula of daisy's manual, one pair of rows at a time."""
    X = np.asarray(X, np.float64)
    ranges, distances = np.nanmax(X, axis=0) - np.nanmin(X, axis=0), np.zeros((len(X), len(X)))
    for i, j in np.ndindex(distances.shape):
        terms = np.abs(X[i] - X[j]) / ranges
        terms[CODES] = np.sign(terms[CODES])
        is_present = ~np.isnan(terms)
        distances[i, j] = np.average(terms[is_present], weights=np.array(weights)[is_present])
    return distances


def assert_weighted_results(backend_config, row_count, dtype, weights=WEIGHTS):
    X, labels = make_mixed_data(row_count, dtype), np.arange(row_count) % 3
    X[:, 2] *= 2**40  # large codes must not perturb the weight
    expected = compute_weighted_gower(X, weights)
    options = {"metric": "gower", "categorical": CODES, "w": weights}
    actual = backend_config.call(gb.pairwise_distances, X, **options)
    np.testing.assert_allclose(actual, expected, rtol=TOLERANCES[dtype][0], atol=1e-14)
    values = backend_config.call(gb.silhouette_samples, X, labels, **options)
    assert_accurate(values, oracle.compute_silhouettes(expected, labels), dtype)
    bounds = backend_config.call(gb.upper_bound_samples, X, 4, **options)
    assert_accurate(bounds, oracle.compute_bounds(expected, 4), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("weights", [WEIGHTS, [1e-12, 0, 1e9, 0]])
def test_column_weights_on_every_backend(backend_config, dtype, weights):
    assert_weighted_results(backend_config, 71, dtype, weights)


def test_column_weights_in_triton_kernels(triton_config):
    assert_weighted_results(triton_config, 19, "float32")


def test_column_weights_follow_the_feature_columns_of_a_frame():
    expected = compute_weighted_gower(make_mixed_data(), WEIGHTS)
    score = pytest.approx(oracle.compute_silhouettes(expected, LABELS).mean(), abs=1e-12)
    frame = FRAME.assign(group=LABELS)[["c3", "x", "group", "c2", "y"]]
    options = {"metric": "gower", "w": [WEIGHTS[j] for j in (3, 0, 2, 1)]}
    assert gb.silhouette_score(frame, "group", memory_limit="20kB", **options) == score
    assert gb.evaluate(frame, "group", **options).asw == score
    assert gb.estimate(frame, "group", sample_size=N, **options).asw.value == score


def test_column_weights_apply_to_two_sets_of_points():
    X, options = make_mixed_data(), {"metric": "gower", "categorical": CODES, "w": WEIGHTS}
    expected = compute_weighted_gower(X, WEIGHTS)[:5, 5:]
    np.testing.assert_allclose(gb.pairwise_distances(X[:5], X[5:], **options), expected)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], "each of the 4 feature columns"),
        (list("abcd"), "each of the 4 feature columns"),
        ([1, -1, 1, 1], "non-negative"),
        ([1, NAN, 1, 1], "finite"),
        ([0, 0, 0, 0], "one positive weight"),
        ([1, 1e-30, 1, 1], "at least 1e-24"),
        ([0, 1, 0, 0], "only missing values"),
    ],
)
def test_invalid_column_weights_raise(weights, message):
    with pytest.raises(ValueError, match=message):
        gb.pairwise_distances(FRAME, metric="gower", w=weights)


@pytest.mark.parametrize(("frame", "expected"), [(SMALL, SMALL_IN_R), (TYPED, TYPED_IN_R)])
def test_against_daisy(frame, expected):
    assert_accurate(gb.silhouette_samples(frame, HALVES, metric="gower"), expected, "float64")


def test_polars_and_arrow_keep_their_categories(tmp_path):
    pl, expected = pytest.importorskip("polars"), pytest.approx(np.mean(TYPED_IN_R))
    frame = pl.from_pandas(TYPED.astype({"shop": str, "size": object}))
    frame = frame.cast({"shop": pl.Categorical, "size": pl.Enum(SIZES)})
    assert gb.silhouette_score(frame, HALVES, metric="gower") == expected
    TYPED.assign(k=HALVES).to_feather(path := tmp_path / "table.feather")
    result = run_command("evaluate", path, "--labels", "k", "--metric", "gower", "--json")
    assert json.loads(result.stdout)["asw"] == expected


def test_every_function():
    assert gb.evaluate(FRAME, LABELS, metric="gower").asw == SCORE
    assert gb.estimate(FRAME, LABELS, metric="gower", sample_size=N).asw.value == SCORE
    assert gb.improve(FRAME, LABELS, metric="gower").given_asw == SCORE
    by_matrix = gb.sweep(D, k=[2, 3], metric="precomputed").best.asw
    assert gb.sweep(FRAME, k=[2, 3], metric="gower").best.asw == pytest.approx(by_matrix)


def test_an_estimate_on_streamed_columns(monkeypatch):
    monkeypatch.setattr("gpubound.validation.preparation.pipeline._MIN_STREAMED_POINTS", 0)
    assert gb.estimate(FRAME, LABELS, metric="gower", sample_size=N).asw.value == SCORE


def test_noise_does_not_affect_the_ranges():
    X = np.r_[make_mixed_data(), [[1e9, np.inf, NAN, 0.5]]]
    assert (
        gb.silhouette_score(X, [*LABELS, -1], metric="gower", categorical=CODES, noise=-1) == SCORE
    )


@pytest.mark.parametrize("values", [[-1.7e308, 0, 1e308, 1.7e308], [1e-3, 2e-3, 4e-3, 1e12]])
def test_extreme_ranges(values):
    X = np.array(values)[:, None]
    actual = gb.pairwise_distances(X, metric="gower")
    np.testing.assert_allclose(actual, compute_gower(X / 4, ()), rtol=1e-3)


def test_a_second_frame_is_matched_by_name_and_value():
    Y = FRAME[40:].iloc[::-1, ::-1].copy()
    Y.loc[59, "c2"], X = "mauve", make_mixed_data()
    X[59, 2] = 9
    actual = gb.pairwise_distances(FRAME[:40], Y, metric="gower")
    np.testing.assert_allclose(actual, compute_gower(X)[:40, :39:-1], atol=1e-14)
    with pytest.raises(ValueError, match="'XXL' in column 'size'"):
        gb.pairwise_distances(TYPED, TYPED.assign(size="XXL"), metric="gower")
    with pytest.raises(ValueError, match="must both be frames"):
        gb.pairwise_distances(FRAME, X, metric="gower")


@pytest.mark.parametrize("options", [[], ["--scale"]])
def test_a_text_file(tmp_path, options):
    frame = FRAME.assign(c2=FRAME.c2.where(LABELS > 0, " " + FRAME.c2), k=LABELS)
    frame.to_csv(path := tmp_path / "table.csv", index=False, na_rep="NA")
    arguments = ["evaluate", path, "--labels", "k", "--metric", "gower", *options]
    assert json.loads(run_command(*arguments, "--json").stdout)["asw"] == SCORE
    assert f"c2 (4 categories, {FRAME.c2.isna().sum()} missing)" in run_command(*arguments).stdout


def test_in_a_frame_na_is_a_category():
    assert gb.silhouette_score(FRAME.replace("red", "NA"), LABELS, metric="gower") == SCORE


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("who", [f"p-{i}" for i in range(N)], "text"),
        ("shop_id", WORDS[np.arange(N) % 4], "id"),
        ("day", ["2020-01-02", "2020-01-03"] * (N // 2), "text"),
        ("day", pd.to_datetime([None, *range(1, N)]), "text"),
        ("cluster", WORDS[np.arange(N) % 4], "looks like labels"),
        ("nothing", [None] * N, "empty"),
    ],
)
def test_columns_that_are_not_categorical(name, values, reason):
    report = gb.evaluate(FRAME.assign(**{name: values}), WORDS[LABELS], metric="gower")
    assert (report.asw, report.run.columns_left_out) == (SCORE, {name: reason})


def test_categories_that_split_the_rows_as_the_labels_do():
    frame = FRAME.assign(kind=WORDS[LABELS])
    expected = oracle.compute_silhouettes(
        compute_gower(np.c_[make_mixed_data(), LABELS], [*CODES, 4]), LABELS
    )
    actual = gb.silhouette_samples(frame, LABELS, metric="gower")
    assert_accurate(actual, expected, "float64")


def test_an_arrow_dictionary_in_a_pandas_frame():
    pa = pytest.importorskip("pyarrow")
    table = pa.table(TYPED)
    for frame in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        actual = gb.silhouette_samples(frame, HALVES, metric="gower")
        assert_accurate(actual, TYPED_IN_R, "float64")


@pytest.mark.parametrize("convert", [np.array, np.ndarray.tolist])
@pytest.mark.parametrize(
    "keywords", [{}, {"categorical": [1]}, {"categorical": [False, True, False]}]
)
def test_a_mixed_object_array(convert, keywords):
    actual = gb.silhouette_samples(convert(SMALL.to_numpy()), HALVES, metric="gower", **keywords)
    assert_accurate(actual, SMALL_IN_R, "float64")


def test_hamming_takes_categories(tmp_path):
    frame = make_frame(X := np.nan_to_num(make_mixed_data())).assign(k=LABELS)
    expected = pytest.approx(
        oracle.compute_silhouettes(oracle.compute_distances(X, "hamming"), LABELS).mean()
    )
    assert gb.silhouette_score(frame, "k", metric="hamming") == expected
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    result = run_command(
        "evaluate", path, "--labels", "k", "--metric", "matching", "--scale", "--json"
    )
    assert json.loads(result.stdout)["asw"] == expected
    with pytest.raises(ValueError, match="NaN in row"):
        gb.silhouette_score(FRAME[["c2", "c3"]], LABELS, metric="hamming")


def test_another_metric_suggests_gower(tmp_path):
    frame, hint = FRAME[["x", "c2"]].assign(k=LABELS), "c2 (categories; gower would use it)"
    assert hint in str(gb.evaluate(frame, "k"))
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    assert hint in run_command("evaluate", path, "--labels", "k").stdout


@pytest.mark.parametrize("metric", ["gower", "hamming"])
def test_k_means_raises(metric):
    with pytest.raises(ValueError, match="do not suit categories"):
        gb.sweep(FRAME.dropna(), k=[2], method="kmeans", metric=metric)


@pytest.mark.parametrize(
    ("X", "keywords", "cause"),
    [
        ([[1, 2], [3, NAN], [0, 1], [NAN, 4]], {}, "rows 1 and 3 have no column in common"),
        ([[1, 2], [NAN, NAN], [0, 1]], {}, "only missing values in row 1"),
        ([[1, NAN], [2, np.inf], [0, 1]], {}, "inf in row 1"),
        ([[1, 2], [2, 0.5], [0, 1]], {"categorical": [1]}, "column 1 is categorical"),
        ([[1, 2], [2, 5], [0, 1]], {"categorical": [2]}, "column indices from 0 to 1"),
        (SMALL, {"categorical": [1]}, "no column '1'"),
        (SMALL[1:5:3], {}, "too few rows to tell categories from names"),
        (sparse.csr_array(np.eye(4)), {}, "no sparse input"),
    ],
)
def test_errors(X, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        gb.pairwise_distances(X, metric="gower", **keywords)


def test_a_category_in_two_cases_is_named():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 12), "sex": ["male", "female"] * 5 + ["Male"] * 2})
    with pytest.raises(ValueError, match="'sex' holds both 'male' and 'Male'"):
        gb.upper_bound(frame, metric="gower")
    D = gb.pairwise_distances(frame, metric="gower", categorical=["sex"])
    assert D[0, 11] == pytest.approx(1)
