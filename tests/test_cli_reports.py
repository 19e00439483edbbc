"""gpubound evaluate and gpubound sweep, on every format."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
from click.testing import CliRunner
from support import get_data_path, make_data

from gpubound.backends import Backend
from gpubound.cli import main

X, LABELS = make_data("clustered", 30, 3)
X, LABELS = X.round(2), LABELS % 3
IDS = [f"{i:04}" for i in range(7, 37)]
D = oracle.compute_distances(X)
SCORE = pytest.approx(oracle.compute_silhouettes(D, LABELS).mean(), abs=1e-6)
FEATURES = pd.DataFrame(X, pd.Index(IDS, name="id"), ["x", "y", "z"])
FRAME = FEATURES.assign(group=LABELS)
WORDS = pd.Series(np.array(["red", "green", "deep blue"])[LABELS], FRAME.index, name="colour")
SHUFFLED = WORDS.sample(frac=1, random_state=0)


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("data.csv")


def run_command(command):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


def run_json(command):
    result = run_command(f"{command} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def get_error_message(command):
    result = run_command(command)
    assert result.exit_code != 0
    assert not result.stdout
    return result.stderr


def write_workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["some words"]}).to_excel(book, sheet_name="Notes", index=False)
        FRAME.to_excel(book, sheet_name="Data", startrow=2)
        book.sheets["Data"]["A1"] = "Report for 2026"


def write_h5ad(path):
    obs = FRAME[["group"]].astype("category").rename_axis(None)
    anndata = pytest.importorskip("anndata")
    anndata.AnnData(np.ones((30, 2)), obs, obsm={"X_umap": X[:, :2], "X_pca": X}).write_h5ad(path)


@pytest.mark.parametrize(
    ("name", "write_file"),
    [
        ("a.csv", lambda path: FRAME.to_csv(path, sep=";", decimal=",", encoding="utf-16")),
        ("a.tsv", lambda path: FRAME.assign(group=WORDS, cluster=LABELS).to_csv(path, sep="\t")),
        ("a.xlsx", write_workbook),
        ("a.parquet", FRAME.astype({"group": "category", "x": "Float64"}).to_parquet),
        ("a.parquet", FRAME.assign(vector=list(X), y=1e6 * X[:, 0]).reset_index().to_parquet),
        ("a.h5ad", write_h5ad),
    ],
)
def test_formats(name, write_file):
    write_file(name)
    result = run_json(f"evaluate {name} --labels GROUP --points out.csv")
    assert result["asw"] == SCORE
    assert result["bounds"]["any"] == pytest.approx(oracle.compute_bounds(D).mean())
    assert result["embedding"] == ("X_pca" if "h5ad" in name else None)
    points = pd.read_csv("out.csv", dtype={"id": str})
    assert (points.id.tolist(), points.s.mean()) == (IDS, SCORE)


@pytest.mark.parametrize(
    "text",
    [
        SHUFFLED.to_csv(),
        SHUFFLED.to_csv(sep="\t", header=False),
        "Groups\n\n" + SHUFFLED.to_csv(sep=";"),
        SHUFFLED.reset_index().iloc[:, ::-1].to_csv(index=False),
        SHUFFLED.to_csv() + "9999,red\n",
        WORDS.to_csv(index=False),
        WORDS.to_csv(index=False, header=False),
        pd.Series(LABELS).to_csv(index=False),
        pd.Series(LABELS).to_csv(),
        SHUFFLED.reset_index().to_csv(),
        SHUFFLED.to_csv(sep=" ", quoting=1, index_label=False),
        "# made by hand\n" + WORDS.to_csv(index=False),
        "\n".join(f"{label:.18e}" for label in LABELS),
    ],
)
def test_a_label_file_is_matched_by_id_or_position(text):
    Path("labels.txt").write_text(text)
    FEATURES.to_csv("features.csv")
    pd.DataFrame(D, IDS, IDS).iloc[:, ::-1].to_csv("matrix.tsv", sep="\t")
    assert run_json("evaluate features.csv --labels labels.txt")["asw"] == SCORE
    result = run_json("evaluate matrix.tsv --labels labels.txt")
    assert (result["asw"], result["metric"]) == (SCORE, "precomputed")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SHUFFLED.drop("0009").to_csv(), "no label for 1 of the ids, such as '0009'"),
        (SHUFFLED.to_csv() + "0009,red\n", "'0009' is duplicated"),
        (SHUFFLED.set_axis(SHUFFLED.index.astype(int)).to_csv(), "no label for 30 of the ids"),
        (WORDS.rename(lambda name: f"{name}-1").reset_index().to_csv(), "no label for 30"),
        (pd.Series(LABELS).sample(frac=1, random_state=0).to_csv(), "no label for 30"),
        (WORDS[1:].to_csv(index=False), "29 labels"),
        (WORDS.replace("red", "#DIV/0!").to_csv(), "marks a missing label"),
        (pd.Series(LABELS[1:], name="g").to_csv(index=False), "29 labels, but there are 30"),
        (WORDS.mask(WORDS.index == "0009").to_csv(), "row 4, column 'colour' is empty"),
        (SHUFFLED.to_frame().assign(other=1).to_csv(), "several labelings"),
        ("", "it is empty"),
    ],
)
def test_an_invalid_label_file(text, cause):
    Path("labels.csv").write_text(text)
    assert cause in get_error_message("evaluate data.csv --ignore group --labels labels.csv")


@pytest.mark.parametrize("name", ["id", "Nr"])
def test_sequential_ids_take_precedence_over_a_pandas_index(name):
    numbered = FRAME.reset_index(drop=True).rename(lambda k: k + 1).rename_axis(name)
    numbered[["x", "y", "z"]].to_csv("features.csv")
    numbered.group.sample(frac=1, random_state=0).reset_index().to_csv("labels.csv")
    result = run_json("evaluate features.csv --labels labels.csv")
    assert (result["asw"], result["labels_matched_by"]) == (SCORE, {"labels.csv": f"id ({name})"})


def test_repeated_ids_never_fall_back_on_position():
    FEATURES.rename({"0008": "0007"}).to_csv("features.csv")
    SHUFFLED.to_csv("labels.csv")
    assert "'0007' is duplicated among the points" in get_error_message(
        "evaluate features.csv --labels labels.csv"
    )


def test_a_column_named_as_the_labels_ids_holds_ids():
    FEATURES.rename(lambda name: int(name) ** 2).rename_axis("kn").to_csv("features.csv")
    SHUFFLED.rename(lambda name: int(name) ** 2).rename_axis("kn").to_csv("labels.csv")
    assert run_json("evaluate features.csv --labels labels.csv")["asw"] == SCORE


def test_booleans_are_features_and_other_clusterings_are_not():
    FEATURES.assign(big=X[:, 0] > 0, k3=LABELS, k2=LABELS % 2).to_csv("more.csv")
    assert run_json("evaluate more.csv --labels k3")["columns"] == ["x", "y", "z", "big"]


def test_arrays_and_a_named_column_of_a_file():
    np.save("x.npy", X)
    np.save("labels.npy", LABELS)
    assert run_json("evaluate x.npy --labels labels.npy")["asw"] == SCORE
    assert (
        run_json("evaluate x.npy --labels data.csv:group --in-order --truth labels.npy")["ari"] == 1
    )


def test_ceramic(request):
    path = get_data_path(request, "raw/ceramic.csv")
    result = run_json(f"evaluate {path} --labels Part --scale --metric manhattan")
    assert [result["asw"], result["bounds"]["any"]] == pytest.approx([0.358, 0.621], abs=5e-4)


def test_noise():
    FRAME.assign(group=LABELS - 1).to_csv("noisy.csv")
    assert run_json("evaluate noisy.csv --labels group")["n_noise"] == 12
    assert run_json("evaluate noisy.csv --labels group --noise none")["asw"] == SCORE
    assert run_json("evaluate data.csv --labels group --noise 2")["n"] == 24


@pytest.mark.parametrize("method", ["kmeans", "pamsil", "fastmsc", "dynmsc"])
def test_a_sweep_finds_the_five_clusters(method):
    result = run_json(f"sweep data.csv --labels group --k 2:7 --method {method} --plot sweep.svg")
    assert result["best"] == "k=5"
    assert {row["name"]: row["asw"] for row in result["reports"]}["group"] == SCORE
    assert "bound for K clusters" in Path("sweep.svg").read_text()


def test_a_sweep_from_one_cluster_skips_it():
    result = run_json("sweep data.csv --k 1:10")
    assert (result["best"], list(result["skipped"])) == ("k=5", ["k=1"])


def test_a_matrix_that_exceeds_memory_suggests_k_means(monkeypatch):
    monkeypatch.setattr(Backend, "get_free_memory", lambda self: 1000)
    assert "search, or kmeans" in get_error_message("sweep data.csv --k 2:4 --method fastmsc")


@pytest.mark.parametrize("command", ["bound", "evaluate --labels group", "sweep --k 2:3"])
def test_an_estimate_is_marked_as_one(command):
    assert run_json(f"{command} data.csv --sample-size 20")["estimate"] is True
    assert "proof" in run_command(f"{command} data.csv --sample-size 20").stdout


def test_the_tighter_bounds():
    g, start = 1 - oracle.compute_quotients(D), "bound data.csv --ignore group"
    bounds = [
        run_json(f"{start} {o}")["upper_bound"] for o in ("--n-clusters 3", "--cluster-sizes 9,21")
    ]
    expected = [
        oracle.solve_count_programme(g, 3, 1),
        oracle.solve_sizes_programme(g, [9, 21], "micro"),
    ]
    assert bounds == pytest.approx(expected)


def test_an_input_is_never_overwritten():
    WORDS.to_csv("labels.csv")
    Path("link.csv").symlink_to("data.csv")
    for name in ("data.csv", "labels.csv", "link.csv"):
        before = Path(name).read_bytes()
        assert "is an input" in get_error_message(
            f"evaluate data.csv --labels labels.csv --points {name}"
        )
        assert Path(name).read_bytes() == before


def test_a_failed_write_leaves_the_old_file(monkeypatch):
    def raise_disk_full(frame, path, **options):
        path.write_text("half")
        raise OSError("no space left")

    Path("out.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", raise_disk_full)
    assert (
        "no space left" in run_command("evaluate data.csv --labels group --points out.csv").stderr
    )
    assert {path.name: path.read_text()[:3] for path in Path().iterdir()} == {
        "data.csv": "id,",
        "out.csv": "old",
    }


def test_ids_that_look_like_formulas_stay_text():
    ids = ["=1+1", "+A1", "-A1", "@SUM(A1)", "-5", *IDS[5:]]
    FRAME.assign(group="=" + WORDS).set_axis(pd.Index(ids, name="id")).to_csv("odd.csv")
    run_json("evaluate odd.csv --labels group --points out.csv")
    points = pd.read_csv("out.csv")
    assert points.id[:5].tolist() == ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "-5"]
    assert points.neighbour.str.startswith("'=").all()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evaluate data.csv --labels kind", "no column 'kind'; the columns are 'id', 'x'"),
        ("evaluate data.csv --labels id", "cluster of its own"),
        ("evaluate data.csv --labels group --plot a.gif", "must end in one of"),
        ("evaluate data.csv --labels group --points nowhere/a.csv", "cannot write"),
        ("evaluate data.csv --labels group --sheet 1", "--sheet does not apply"),
        ("sweep data.csv", "--labels, or make them with --k"),
        ("sweep data.csv --k 9:2", "range such as 2:15"),
        ("sweep data.csv --k 30", "k must be from 2 to 29"),
        ("bound bad.xlsx", "not a valid .xlsx"),
        ("bound bad.parquet", "Parquet"),
        pytest.param(
            "bound bad.h5ad",
            "signature",
            marks=pytest.mark.skipif(not find_spec("h5py"), reason="needs h5py"),
        ),
    ],
)
def test_errors(command, cause):
    for suffix in ("xlsx", "parquet", "h5ad"):
        Path(f"bad.{suffix}").write_text("x,y\n1,2\n3,4\n")
    assert cause in get_error_message(command)


def test_a_missing_extra_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "gpubound[plot]: pip install matplotlib" in get_error_message(
        "evaluate data.csv --labels group --plot a.png"
    )
