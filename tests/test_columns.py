"""A table gives the same result as a frame and as a file: the correct one, or an error."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from scipy.spatial.distance import squareform
from sklearn.cluster import KMeans, SpectralClustering
from support import make_data

import gpubound as gb
from gpubound.cli import main

N = 60
RANDOM = np.random.default_rng(0)
POINTS = make_data("clustered", N, 3)[0].round(2)
LABELS = np.arange(N) % 5
FEATURES = pd.DataFrame(POINTS, columns=["x", "y", "z"])
D = oracle.compute_distances(POINTS)
NAMES = [f"p-{i}" for i in range(N)]
MATRIX = pd.DataFrame(D, NAMES, NAMES)
SHUFFLE = RANDOM.permutation(N)
SCATTERED = RANDOM.choice(10**4, N, replace=False)
OTHER_LABELS = RANDOM.permutation(N) % 4


def compute_reference_score(points, labels=LABELS, metric="euclidean"):
    return pytest.approx(
        oracle.compute_silhouettes(oracle.compute_distances(points, metric), labels).mean()
    )


SCORE = compute_reference_score(POINTS)


def run_command(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    if result.exit_code:
        raise ValueError(result.stderr)
    return json.loads(result.stdout)


@pytest.fixture(params=["silhouette_score", "evaluate", "csv", "parquet"])
def score(request, tmp_path):
    """Score a frame whose labels are in its column "segment" or are LABELS."""

    def score(frame):
        frame = frame if "segment" in frame else frame.assign(segment=LABELS)
        if request.param == "silhouette_score":
            return gb.silhouette_score(frame, frame["segment"])
        if request.param == "evaluate":
            return gb.evaluate(frame, "segment").asw
        path = tmp_path / f"table.{request.param}"
        has_index = not frame.index.equals(pd.RangeIndex(len(frame)))
        getattr(frame.rename(columns=str), f"to_{request.param}")(path, index=has_index)
        return run_command("evaluate", path, "--labels", "segment")["asw"]

    return score


def prepend_column(name, values):
    return pd.DataFrame({name: values}).join(FEATURES)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *[(name, SCATTERED) for name in ("Customer Key", "customer_no", "CLIENTNUM", "No.")],
        *[(name, SCATTERED) for name in ("Sample", "PassengerId", "USERID", "id_str")],
        ("store_id", SCATTERED % 20),
        ("zip", [f"{item:05}" for item in SCATTERED]),
        ("Nr", np.arange(N)),
        ("name", NAMES),
        ("class of travel", np.array(["1st", "2nd", "3rd"])[OTHER_LABELS % 3]),
        ("when", pd.date_range("2020-01-01", periods=N)),
        ("nothing", [np.nan] * N),
        ("IDNumber", SCATTERED),
    ],
)
def test_excluded_columns(score, name, values):
    assert score(prepend_column(name, values)) == SCORE


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Kundennummer", SCATTERED),
        ("MRN", SCATTERED),
        ("Mitglied", 1000 + SHUFFLE),
        ("konto", 700_000_000 + SCATTERED**2),
        ("cif", np.sort(np.r_[10_000 + SCATTERED[1:], 10_000 + SCATTERED[1]])),
        ("cif", SCATTERED // 10 + np.where(SHUFFLE < 30, 10_000, 70_000) + 1000 * (SHUFFLE % 9)),
        ("Identifiant", np.exp(RANDOM.normal(11, 2, N)).astype(int)),
        ("编号", 1 + np.arange(N)),
        ("price", [f"{1 + item / 1000:.3f} €" for item in SCATTERED]),
        ("top3", [str([item, 7, 88]) for item in SCATTERED.tolist()]),
        ("emb", [f'{{"values": {row.tolist()}}}' for row in POINTS]),
        ("weight", [f"{item} kg" for item in SCATTERED % 90]),
        ("level", [f"~{item / 8}" for item in SCATTERED]),
        ("paid", [f"{'$€'[item % 2]}{item}" for item in SCATTERED]),
    ],
)
def test_ambiguous_columns_raise(score, name, values):
    with pytest.raises(
        ValueError, match=f"column '{name}'.*(--ignore|drop the column|--decimal|convert)"
    ):
        score(prepend_column(name, values))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("spend", SCATTERED),
        ("Fresh", np.exp(9 + POINTS[:, 0] / 9).astype(int)),
        ("order_num", SCATTERED % 20),
        ("age_group", OTHER_LABELS),
        ("target", SCATTERED),
        ("rooms", LABELS),
        ("Jahr", 1950 + np.arange(N)),
        ("day", 1 + np.arange(N)),
        ("k5", OTHER_LABELS),
        ("num_orders", OTHER_LABELS),
        ("cluster_size", 10 + SCATTERED % 50),
        ("num_labels", OTHER_LABELS),
        ("birch_pollen", SCATTERED % 40),
        ("lipid", SCATTERED % 40),
        ("smoker", OTHER_LABELS % 2),
        ("heat index", SCATTERED % 30),
    ],
)
def test_integers_that_are_features(score, name, values):
    assert score(prepend_column(name, values)) == compute_reference_score(np.c_[values, POINTS])


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        *[
            (name, OTHER_LABELS, "looks like labels")
            for name in [
                *("RNA_snn_res.0.8", "kmeans_labels", "prediction", "true_label", "Topic"),
                *(".cluster", "ClusterID", "segment", "class", "k4", "leiden_0.5"),
            ]
        ],
        ("store_id", SCATTERED % 7, "id"),
        ("subject", np.arange(N) // 3, "id"),
        ("padded", [f"{item % 20:04}" for item in SCATTERED], "id"),
        ("Silhouette (Cluster)", np.linspace(-0.2, 0.9, N), "silhouettes"),
        ("kids", np.array(["0", "1", "2", "3+"])[OTHER_LABELS], "categories; gower would use it"),
    ],
)
def test_an_inferred_role_is_listed_or_raises(name, values, reason):
    frame = prepend_column(name, values)
    report = gb.evaluate(frame, LABELS, search=False)
    assert (report.asw, report.run.columns_left_out) == (SCORE, {name: reason})
    for function in (partial(gb.silhouette_score, labels=LABELS), gb.upper_bound):
        with pytest.raises(ValueError, match=rf"column '{re.escape(name)}'.*columns="):
            function(frame)
    assert gb.silhouette_score(frame, LABELS, columns=["x", "y", "z"]) == SCORE
    if reason == "looks like labels":
        expected = compute_reference_score(np.c_[values, POINTS])
        assert gb.silhouette_score(frame, LABELS, columns=frame.columns) == expected


def test_a_joined_table_of_points_is_excluded():
    points = gb.evaluate(FEATURES, LABELS, search=False).points
    assert gb.evaluate(FEATURES.join(points), "cluster", search=False).asw == SCORE


def test_columns_names_the_features():
    frame = prepend_column("MRN", SCATTERED).assign(kind=LABELS)
    assert gb.silhouette_score(frame, "kind", columns="?") == SCORE
    assert gb.silhouette_score(frame, "kind", columns=["MRN"]) == compute_reference_score(
        SCATTERED[:, None]
    )
    numbered = pd.DataFrame(np.c_[SCATTERED, POINTS])
    assert gb.silhouette_score(numbered, LABELS, columns=[1, 2, 3]) == SCORE
    for X, columns, cause in (
        (frame, ["w"], "no column 'w'"),
        (POINTS, ["x"], "applies to tables"),
    ):
        with pytest.raises(ValueError, match=cause):
            gb.silhouette_score(X, LABELS, columns=columns)


def test_a_series_gives_its_column_a_role():
    frame = FEATURES.assign(weight=1 + SHUFFLE / 7, kind=LABELS, account=SCATTERED)
    expected = gb.silhouette_score(POINTS, LABELS, sample_weight=frame.weight.to_numpy())
    weights, labels = frame.weight / frame.weight.mean(), frame.kind.map("c{}".format)
    score = gb.silhouette_score(frame.drop(columns="account"), labels, sample_weight=weights)
    assert score == pytest.approx(expected)
    for ids in ("account", frame.account):
        report = gb.evaluate(frame.drop(columns="weight"), labels, ids=ids, search=False)
        assert (report.asw, report.points.id.tolist()) == (SCORE, SCATTERED.tolist())


def test_labels_may_share_the_name_of_a_feature():
    with pytest.raises(ValueError, match=r"'x' has the name of the labels.*columns="):
        gb.silhouette_score(FEATURES, pd.Series(LABELS, name="x"))
    assert gb.silhouette_score(FEATURES, pd.Series(LABELS, name="x"), columns=list("xyz")) == SCORE
    assert gb.silhouette_score(pd.DataFrame(POINTS), pd.DataFrame(LABELS)) == SCORE
    numbered = pd.DataFrame(np.c_[POINTS, LABELS])
    assert gb.silhouette_score(numbered, numbered[3]) == SCORE


def test_scorer_uses_every_column():
    frame = prepend_column("year", 1 + np.arange(N)).assign(segment=OTHER_LABELS, id=SCATTERED)
    model = KMeans(3, random_state=0).fit(frame)
    assert gb.scorer(model, frame) == compute_reference_score(frame.to_numpy(), model.labels_)


def test_scorer_takes_a_matrix_for_any_precomputed_affinity():
    model = SpectralClustering(2, affinity="precomputed_nearest_neighbors", random_state=0)
    D = oracle.compute_distances(RANDOM.normal(size=(N, 2)))
    expected = oracle.compute_silhouettes(D, model.fit_predict(D)).mean()
    assert gb.scorer(model, D) == pytest.approx(expected)


@pytest.mark.parametrize("library", ["pyarrow", "polars", "lazy polars", "dask"])
def test_every_kind_of_frame(library):
    module = pytest.importorskip({"dask": "dask.dataframe"}.get(library, library.split()[-1]))
    frame = prepend_column("id", SCATTERED).assign(kind=LABELS)
    convert = {"pyarrow": "table", "lazy polars": "LazyFrame"}.get(library, "from_pandas")
    frame = getattr(module, convert)(frame)
    assert gb.silhouette_score(frame, "kind") == SCORE
    assert gb.sweep(frame, ["kind"], search=False).best.asw == SCORE
    if library != "lazy polars":
        assert gb.silhouette_score(frame, frame["kind"]) == SCORE


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_list_of_batches_is_concatenated(dtype):
    points = torch.tensor(POINTS, dtype=dtype, requires_grad=True)
    expected = gb.silhouette_score(points, LABELS)
    assert gb.silhouette_score(points.split(16), list(torch.tensor(LABELS).split(16))) == expected
    assert gb.silhouette_score(list(points), list(torch.tensor(LABELS))) == expected
    with pytest.raises(ValueError, match="cannot be concatenated"):
        gb.upper_bound([points, points[:, :2]])


@pytest.mark.parametrize(
    "form",
    [
        "₹{:,.2f}",
        "{:.2f} zł",
        "R$ {:.2f}",
        "CHF {:.2f}",
        "Rs. {:.2f}",
        "Rs.{:.0f}",
        "USD{:.0f}",
        "{:.2f}₺",
        "-₩{:.2f}",
    ],
)
def test_amounts_in_any_currency(score, form):
    amounts = 1000 * np.abs(POINTS[:, 0])
    expected = np.c_[amounts * (-1 if form[0] == "-" else 1), POINTS[:, 1:]]
    assert score(FEATURES.assign(x=list(map(form.format, amounts)))) == compute_reference_score(
        expected
    )


@pytest.mark.parametrize(
    "form",
    [
        lambda row: str(row.tolist()),
        lambda row: str(list(row)),
        str,
        repr,
        lambda row: "{" + ",".join(map(str, row)) + "}",
        lambda row: ", ".join(map(str, row)),
        lambda row: f"(3,[0,1,2],{row.tolist()})",
        lambda row: row,
    ],
)
def test_vectors_in_cells_are_the_features(score, form):
    frame = pd.DataFrame({"name": NAMES, "tokens": SCATTERED, "embedding": list(map(form, POINTS))})
    assert score(frame) == SCORE


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("[1.0, 2.0]", "has 2 values"), ("[1. ... 3.]", "truncated"), (None, "no vec")],
)
def test_an_invalid_vector_raises(score, cell, cause):
    cells = [str(row.tolist()) for row in POINTS]
    with pytest.raises(ValueError, match=f"column 'v'.*{cause}"):
        score(pd.DataFrame({"tokens": SCATTERED, "v": [*cells[:-1], cell]}))


def test_features_named_like_the_labels(tmp_path):
    X = np.c_[(10 * POINTS).round(), LABELS]
    X[:, 2] = OTHER_LABELS
    pd.DataFrame(X.astype(int), columns=["V1", "V2", "V3", "V4"]).to_csv(tmp_path / "v.csv")
    assert run_command("evaluate", tmp_path / "v.csv", "--labels", "V4")[
        "asw"
    ] == compute_reference_score(X[:, :3])


def test_options_resolve_ambiguous_columns(tmp_path):
    prepend_column("MRN", SCATTERED).assign(k2=LABELS % 2, k5=LABELS).to_csv(
        path := tmp_path / "a.csv"
    )
    for options in (["--columns", "x,y", "--columns", "Z"], ["--ignore", "M*"], ["--columns", "?"]):
        actual = run_command("sweep", path, "--labels", "k*", *options)
        assert (actual["best"], actual["reports"][0]["asw"]) == ("k5", SCORE)
    actual = run_command("evaluate", path, "--labels", "k5", "--keep", "MRN")
    assert actual["columns"] == ["MRN", "x", "y", "z"]


def test_dates_are_excluded_and_durations_raise():
    values = [None, *range(1, N)]
    assert gb.silhouette_score(FEATURES.assign(t=pd.to_datetime(values)), LABELS) == SCORE
    with pytest.raises(ValueError, match="column 't' holds numbers with text or a unit"):
        gb.silhouette_score(FEATURES.assign(t=pd.to_timedelta(values)), LABELS)


def test_a_cluster_named_average_is_no_summary(score):
    X = np.r_[POINTS[:-1], [POINTS[:-1].mean(axis=0)]]
    labels = np.array(["poor", "fair", "good", "great", "average"])[LABELS]
    assert score(
        pd.DataFrame(X, columns=FEATURES.columns).assign(segment=labels)
    ) == compute_reference_score(X)


def test_a_report_lists_the_excluded_columns():
    report = gb.evaluate(prepend_column("id", SCATTERED).assign(cluster=LABELS), LABELS)
    assert report.run.columns_left_out == {"id": "id", "cluster": "looks like labels"}
    assert "id (id)" in str(report)
    assert report.points.id.tolist() == SCATTERED.tolist()


@pytest.mark.parametrize("small", [0, 10**6])
def test_a_sparse_frame_gets_the_same_rules(monkeypatch, small):
    monkeypatch.setattr("gpubound.validation.dataset._MAX_DENSIFIED_CELLS", small)
    frame = prepend_column("id", SCATTERED).assign(rare=SHUFFLE < 5, kind=LABELS)
    actual = gb.silhouette_score(frame.astype(pd.SparseDtype(float, 0)), "kind")
    assert actual == compute_reference_score(np.c_[POINTS, SHUFFLE < 5])


def test_columns_that_stand_for_a_category_are_features(score):
    frame = FEATURES.join(pd.get_dummies(OTHER_LABELS, "class", dtype=int))
    assert score(frame) == compute_reference_score(frame.to_numpy())


def test_polars_gets_the_same_rules():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"id": SCATTERED, "g": LABELS, **FEATURES.to_dict("list")})
    assert gb.silhouette_score(frame, frame["g"]) == SCORE
    assert gb.silhouette_score(polars.DataFrame({"v": POINTS, "t": SCATTERED}), LABELS) == SCORE


def test_a_second_frame_is_matched_by_its_names():
    frame = prepend_column("id", SCATTERED)
    np.testing.assert_allclose(gb.pairwise_distances(frame, frame.iloc[:4, ::-1]), D[:, :4])
    with pytest.raises(ValueError, match="Y has no column 'z'"):
        gb.pairwise_distances(frame, frame[["x", "y"]])


def make_labelled_matrix(matrix):
    return matrix.assign(segment=pd.Series(LABELS, MATRIX.index))


@pytest.mark.parametrize(
    "frame",
    [
        make_labelled_matrix(MATRIX).iloc[SHUFFLE],
        make_labelled_matrix(MATRIX).iloc[:, ::-1],
        make_labelled_matrix(MATRIX).iloc[SHUFFLE, ::-1].reset_index(),
        make_labelled_matrix(MATRIX)
        .rename(columns=lambda name: name.replace("-", "."))
        .iloc[SHUFFLE],
        make_labelled_matrix(MATRIX).iloc[SHUFFLE].assign(cluster=OTHER_LABELS),
        pd.DataFrame(D).assign(segment=LABELS).iloc[SHUFFLE],
        pd.DataFrame(D, SCATTERED, SCATTERED).assign(segment=LABELS).iloc[SHUFFLE],
    ],
)
def test_a_labelled_matrix_is_matched_by_name(score, frame):
    assert score(frame) == SCORE


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (make_labelled_matrix(MATRIX).drop("p-7"), "no row is 'p-7'"),
        (make_labelled_matrix(MATRIX).drop(columns="p-7"), "no column is 'p-7'"),
        (make_labelled_matrix(MATRIX).assign(depth=POINTS[:, 0]), "no row is 'depth'"),
        (make_labelled_matrix(MATRIX.max().max() - MATRIX), "diagonal must be 0"),
    ],
)
def test_a_malformed_matrix_is_never_features(score, frame, cause):
    with pytest.raises(ValueError, match=cause):
        score(frame)


@pytest.mark.parametrize("names", [NAMES[:9], list(range(9))])
@pytest.mark.parametrize("keep", [np.less, np.not_equal, lambda i, j: i == i])
def test_a_list_of_pairs_raises(tmp_path, names, keep):
    rows = [(names[i], names[j], D[i, j]) for i in range(9) for j in range(9) if keep(i, j)]
    (frame := pd.DataFrame(rows, columns=["a", "b", "d"])).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match=r"list pairs of points.*--columns"):
        run_command("bound", tmp_path / "a.csv")
    with pytest.raises(ValueError, match="list pairs of points"):
        gb.upper_bound(frame)


@pytest.mark.parametrize("layout", ["mash", "plink"])
def test_a_wide_list_of_pairs_raises(tmp_path, layout):
    pairs = [(i, j) for i in range(9) for j in range(9) if layout == "mash" or i < j]
    line = {"mash": "s{}\ts{}\t{:.4f}\t0\t{}/1000", "plink": "f s{} f s{} 0.5 {:.4f} {} 1 0.2"}
    lines = [line[layout].format(i, j, D[i, j], i + j) for i, j in pairs]
    header = ["FID1 IID1 FID2 IID2 Z0 DST N PHE Z1"] * (layout == "plink")
    (tmp_path / "a.txt").write_text("\n".join(header + lines))
    with pytest.raises(ValueError, match="list pairs of points"):
        run_command("bound", tmp_path / "a.txt")


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    "is_present", [np.not_equal, np.greater, np.greater_equal, np.less, np.less_equal]
)
def test_a_triangle_is_a_matrix(tmp_path, is_present, is_named):
    frame = MATRIX.where(is_present(*np.indices(D.shape)))
    frame.to_csv(tmp_path / "a.csv", header=is_named, na_rep="NA")
    expected = pytest.approx(oracle.compute_bounds(D).mean())
    assert run_command("bound", tmp_path / "a.csv")["upper_bound"] == expected
    assert gb.upper_bound(frame if is_named else frame.to_numpy()) == expected


def test_a_condensed_matrix_in_a_file(tmp_path):
    np.savetxt(path := tmp_path / "a.txt", squareform(D))
    with pytest.raises(ValueError, match="may be one feature, or the distances"):
        run_command("bound", path)
    expected = pytest.approx(oracle.compute_bounds(D).mean())
    assert run_command("bound", path, "--metric", "precomputed")["upper_bound"] == expected


def test_a_map_on_a_grid_is_no_list_of_pairs():
    X = np.c_[np.indices((6, 10)).reshape(2, -1).T, POINTS[:, 0]]
    assert gb.upper_bound(pd.DataFrame(X, columns=["u", "v", "h"])) == gb.upper_bound(X)


def test_one_feature_or_a_condensed_matrix():
    feature, labels = POINTS[:55, 0], LABELS[:55]  # 11 points have 55 pairs
    expected = oracle.compute_bounds(oracle.compute_distances(feature[:, None])).mean()
    assert gb.upper_bound(pd.Series(feature)) == pytest.approx(expected)
    assert gb.upper_bound(feature, metric="euclidean") == pytest.approx(expected)
    assert gb.silhouette_score(feature, labels) == compute_reference_score(feature[:, None], labels)
    assert gb.silhouette_score(POINTS[:, 0], LABELS) == compute_reference_score(POINTS[:, :1])
    assert gb.silhouette_score(squareform(D), LABELS) == SCORE
    with pytest.raises(ValueError, match="may be one feature, or the distances"):
        gb.upper_bound(feature)


def test_the_customers_with_their_labels_among_the_columns():
    frame = pd.read_csv(Path(__file__).parents[1] / "examples" / "customers.csv")
    frame["cluster"] = frame.pop("segment").factorize()[0]
    assert gb.evaluate(frame, frame["cluster"]).asw == pytest.approx(0.680, abs=5e-4)


@pytest.mark.parametrize(
    "frame",
    [
        prepend_column("Kundennummer", 1001 + np.arange(N)),
        prepend_column("X", 1 + np.arange(N)),
        FEATURES.assign(numero=1000 + np.arange(N)),
        FEATURES.assign(**{"ID (mm)": SCATTERED % 40}),
        FEATURES.assign(zone=pd.Categorical(100 * OTHER_LABELS)),
    ],
)
def test_an_ambiguous_column_raises_for_a_scalar_result(frame):
    with pytest.raises(ValueError, match="columns="):
        gb.silhouette_score(frame, LABELS)


def test_the_role_of_a_series_holds_under_columns_and_default_names():
    frame = FEATURES.assign(kind=50 * LABELS)
    assert gb.silhouette_score(frame, frame.kind, columns=list(frame)) == SCORE
    numbered = pd.DataFrame(frame.to_numpy())
    assert gb.silhouette_score(numbered, numbered[3].astype(str)) == SCORE
    with pytest.raises(ValueError, match="'age' has the name of the labels"):
        gb.silhouette_score(ages := FEATURES.assign(age=SCATTERED % 25), ages.age > 12)


def test_keywords_follow_the_order_of_columns():
    options = {"metric": "seuclidean", "V": [1, 100]}
    expected = gb.silhouette_score(POINTS[:, [2, 0]], LABELS, **options)
    assert gb.silhouette_score(FEATURES, LABELS, columns=["z", "x"], **options) == expected


def test_duplicate_names_and_an_arrow_index():
    assert gb.silhouette_score(pd.concat([FEATURES.assign(t="a")] * 2, axis=1), LABELS) == SCORE
    table = pytest.importorskip("pyarrow").table(FEATURES.assign(kind=LABELS).iloc[SHUFFLE])
    assert gb.silhouette_score(table, "kind") == SCORE


def test_pairs_in_an_index_or_with_omissions_raise():
    pairs = MATRIX.iloc[:9, :9].stack()
    for X in (pairs, pairs.to_frame(), pairs.reset_index().assign(p=1.5, q=2.5)[:-9]):
        with pytest.raises(ValueError, match="list pairs of points"):
            gb.upper_bound(X)
