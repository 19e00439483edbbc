"""gpubound bound, on the file layouts that common programs write."""

import json
import subprocess
import sys

import numpy as np
import oracle
import pandas as pd
import psutil
import pytest
from click.testing import CliRunner
from sklearn.preprocessing import scale
from support import LINE, LINE_MATRIX, LINE_SCORE, get_data_path

from gpubound.cli import main

POINTS = np.random.default_rng(0).normal(0, [1, 30, 2000], (12, 3)).round(2)
FRAME = pd.DataFrame(POINTS, columns=["x", "y", "größe"])
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
NAMES = [f"p{i}" for i in range(12)]
DISTANCES = oracle.compute_distances(POINTS)
EXPECTED = pytest.approx(oracle.compute_bounds(DISTANCES).mean(), abs=1e-12)


@pytest.fixture
def run_bound(tmp_path):
    def run_bound(content, *arguments, name="data.csv"):
        path = tmp_path / ("data.NPY" if isinstance(content, np.ndarray) else name)
        with path.open("wb") as file:
            if isinstance(content, np.ndarray):
                np.save(file, content)
            else:
                file.write(content.encode() if isinstance(content, str) else content)
        return CliRunner().invoke(main, ["bound", str(path), *arguments], catch_exceptions=False)

    return run_bound


def parse_json(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_json(run_bound):
    content = FRAME.assign(id=range(7, 19), kind="a", group=1).to_csv(index=False)
    options = ["--ignore", "GROUP", "--metric", "l1", "--min-cluster-size", "3", "--scale"]
    expected = oracle.compute_bounds(oracle.compute_distances(scale(POINTS), "manhattan"), 3).mean()
    assert parse_json(run_bound(content, *options, "--tuned", "--progress", "--json")) == {
        "upper_bound": pytest.approx(expected, abs=1e-12),
        "min_cluster_size": 3,
        "constraint": "any clustering into clusters of 3 points or more",
        "n": 12,
        "n_noise": 0,
        "n_dropped": 0,
        "embedding": None,
        "metric": "manhattan",
        "scaled": True,
        "backend": "numpy",
        "device": "cpu",
        "tuned": True,
        "first_row": 2,
        "columns": ["x", "y", "größe"],
        "columns_left_out": {
            "id": "id",
            "kind": "categories; gower would use it",
            "group": "ignored",
        },
    }


def test_the_text_names_the_constraint_and_escapes_control_codes(run_bound):
    text = run_bound("name,\x1b[2Jx\na,0\nb,1\nc,10\nd,11\n", "--min-cluster-size", "2").stdout
    assert "0.899750" in text
    assert "clusters of 2 points or more" in text
    assert "name (text)" in text
    assert r"\x1b[2Jx" in text


def test_as_a_subprocess(tmp_path):
    np.save(tmp_path / "line.npy", LINE)
    command = [sys.executable, "-m", "gpubound", "bound", tmp_path / "line.npy", "--json"]
    assert json.loads(subprocess.check_output(command))["upper_bound"] == pytest.approx(LINE_SCORE)


def _build_csv(**columns):
    return pd.DataFrame(columns).join(FRAME).to_csv(index=False)


SAME_POINTS = {
    "clean": CLEAN,
    "npy": POINTS,
    "npy_matrix": DISTANCES,
    "no_header": BODY,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned_spaces": "# x y z\n" + BODY.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "decimal_commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted_decimal_commas": FRAME.to_csv(index=False, decimal=","),
    "thousands_and_currency": FRAME.map("${:,.2f}".format).to_csv(index=False),
    "percent": FRAME.map(lambda value: f"{100 * value:.0f}%").to_csv(index=False),
    "old_mac": CLEAN.replace("\n", "\r"),
    "windows_utf8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "windows_1252": CLEAN.encode("cp1252"),
    "utf16": CLEAN.encode("utf-16"),
    "empty_rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "trailing_separators": CLEAN.replace("\n", ",,,\n"),
    "title": "Survey of 2024,,\n\n" + CLEAN,
    "title_as_wide_as_the_table": "Height, weight, and more\n\n" + CLEAN,
    "title_with_a_date": "Exported 12 March 2024, 10:31\n" + CLEAN,
    "title_with_a_year": "Sales, 2024\n" + CLEAN,
    "from_column_b": ",Title\n," + CLEAN.replace("\n", "\n,"),
    "comment_over_spaces": "# x,y,z\n" + BODY.replace(",", " "),
    "windows_pounds": FRAME.map("£{}".format).to_csv(index=False).encode("cp1252"),
    "windows_euros": FRAME.map("{} €".format).to_csv(index=False, sep=";").encode("cp1252"),
    "excel_separator_line": "sep=;\n" + CLEAN.replace(",", ";"),
    "pandas_index": FRAME.sample(frac=1, random_state=0).to_csv(),
    "pandas_default_names": pd.DataFrame(POINTS).to_csv(),
    "pandas_default_names_only": pd.DataFrame(POINTS).to_csv(index=False),
    "r_row_names": FRAME.set_axis(NAMES).to_csv(index_label=False),
    "r_row_numbers": FRAME.set_axis(range(1, 13)).to_csv(index_label=False),
    "ids": _build_csv(CustomerID=np.arange(12) ** 2, order_id=-np.arange(12)),
    "capital_ids": _build_csv(USERID=np.arange(12) ** 2),
    "digits_in_text": _build_csv(when=[f"{i} Jan 2020 10:00" for i in range(12)], shop="No 101"),
    "late_row_numbers": _build_csv(name=NAMES, No=range(1, 13)),
    "matrix_named_in_the_header": pd.DataFrame(DISTANCES, columns=range(90, 30, -5)).to_csv(
        index=False
    ),
    "matrix_with_ids_only_beside_it": pd.DataFrame(DISTANCES, range(90, 30, -5)).to_csv(
        header=False
    ),
    "r_matrix": pd.DataFrame(DISTANCES, range(1, 13), range(1, 13)).to_csv(
        index_label=False, sep=" "
    ),
    "matrix_with_a_group": pd.DataFrame(DISTANCES, NAMES, map(str.upper, NAMES))[::-1]
    .assign(group="a")
    .to_csv(),
    "row_numbers": _build_csv(Nr=range(1, 13)),
    "quoted_text": _build_csv(note=['a, "b"\nc'] * 12),
    "matrix": pd.DataFrame(DISTANCES).to_csv(index=False, header=False),
    "labelled_matrix": pd.DataFrame(DISTANCES, NAMES, NAMES)[NAMES[::-1]].to_csv(sep="\t"),
    "matrix_with_numeric_ids": pd.DataFrame(
        DISTANCES, *[[f"{i:04}" for i in range(12)]] * 2
    ).to_csv(),
}


@pytest.mark.parametrize("layout", SAME_POINTS)
def test_every_layout_gives_the_same_bound(run_bound, layout):
    result = parse_json(run_bound(SAME_POINTS[layout], "--json"))
    assert (result["n"], result["upper_bound"]) == (12, EXPECTED)


@pytest.mark.parametrize(
    ("content", "arguments"),
    [
        ("0\n1\n10\n11\n", []),
        ("My data\n\nx\n0\n1\n10\n11\n", []),
        ("My data\nx\n0\n1\n10\n11\n", ["--skip-rows", "1"]),
        ("x\n0,5\n1,5\n10,5\n11,5\n", ["--decimal", ","]),
        ("a\tb\n100\t150\n101\t150\n110\t150\n111\t150\n", []),
        ("100 150\n100 151\n100 160\n100 161\n", []),
        ("Test 1,Test 2\n7,0\n7,1\n7,10\n7,11\n", []),
        ("name, x\nSample 1, 0\nSample 2, 1\nSample 3, 10\nSample 4, 11\n", []),
        ("x;y\n0;1\n\t\n1;1\n10;1\n11;1\n", []),
        ("rating,x\npoor,0\ngood,1\ngreat,10\naverage,11\n", []),
        (",0,1\n0,0,7\n1,1,90\n2,10,3\n3,11,50\n", ["--ignore", "1"]),
        ("0,7\n1,90\n10,3\n11,50\n", ["--ignore", "2"]),
        (
            "Длина,Объём\n0,7\n1,9\n10,3\n11,5\n".encode("cp1251"),
            ["--encoding", "cp1251", "--ignore", "объём"],
        ),
    ],
)
def test_small_typed_files(run_bound, content, arguments):
    result = parse_json(run_bound(content, *arguments, "--json"))
    assert (result["n"], result["upper_bound"]) == (4, pytest.approx(LINE_SCORE))


def test_a_sequential_first_column_of_a_matrix_is_retained(run_bound):
    D = oracle.compute_distances(np.arange(12)[:, None])
    result = parse_json(
        run_bound(pd.DataFrame(D.astype(int)).to_csv(index=False, header=False), "--json")
    )
    assert (result["n"], result["metric"]) == (12, "precomputed")


def test_options_resolve_ambiguous_layouts(run_bound):
    years = "2001,2002,2003\n" + BODY
    assert parse_json(run_bound(years, "--header", "--json"))["upper_bound"] == EXPECTED
    assert parse_json(run_bound(years, "--no-header", "--json"))["n"] == 13
    grouped = "id;x\n1;0\n2;1.000\n3;10.000\n4;11.000\n"
    assert parse_json(run_bound(grouped, "--decimal", ",", "--json"))[
        "upper_bound"
    ] == pytest.approx(LINE_SCORE)
    assert parse_json(run_bound(grouped, "--decimal", ",", "--keep", "id", "--json"))[
        "columns"
    ] == [
        "id",
        "x",
    ]


def test_scale_accepts_a_constant_column(run_bound):
    result = parse_json(run_bound(np.c_[LINE, [0.1] * 4], "--scale", "--json"))
    assert result["upper_bound"] == pytest.approx(LINE_SCORE)


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        (CLEAN + "1,oops,3\n", [], "row 14, column 'y' holds 'oops'"),
        (CLEAN + "\n1,,3\n", [], "row 15, column 'y' is empty"),
        (CLEAN + "1,2,inf\n", [], "row 14, column 'größe' holds 'inf'"),
        (CLEAN + "1,2,3,4\n", [], "row 14 has more cells"),
        ("NA,NA,NA\n" + BODY, [], "row 1, column 'column 1' holds 'NA'"),
        (HEADER + "\nNA,NA,NA\n" + BODY, [], "row 2, column 'x' holds 'NA'"),
        (CLEAN + '1,"2,3\n', [], "do not form a table"),
        (_build_csv(name=NAMES) + f"Mean,{POINTS[:, 0].mean()},2,3\n", [], "row 14 sums up"),
        (CLEAN + ",".join(map(str, POINTS.sum(axis=0))), [], "row 14 sums up"),
        (HEADER + "\n#DIV/0!,#DIV/0!,#DIV/0!\n" + BODY, [], "row 2, column 'x' holds '#DIV/0!'"),
        ("x,y\n0,<LOD\n1,<LOD\n2,<LOD\n3,4.5\n7,5.5\n", [], "column 'y' holds '<LOD'"),
        (",A,B,C\nA,0,1,2\nB,1,0,1\nX,2,1,0\n", [], "no column is 'X'"),
        ("land,2020,2019\na,0,1\nb,1,2\nc,10,3\nd,11,4\n", [], "--header or --no-header"),
        ("90400.5,90300.5,90200.5\n" + BODY, [], "--header or --no-header"),
        ("0\n5.5\n6.5\n10.5\n", [], "--header or --no-header"),
        ("oops,1,2\n" + BODY, [], "--header or --no-header"),
        ("2001,2002,2003\n" + BODY, [], "--header or --no-header"),
        ("a;b\n1,234;5\n2,345;6\n3,456;9\n", [], "--decimal"),
        ("x\n1,5\n2,5\n7,25\n", [], "one number or two"),
        ("", [], "no table of numbers"),
        (HEADER, [], "no table of numbers"),
        ("id,name\n1,a\n2,b\n3,c\n", [], "no column of numbers"),
        (np.random.default_rng(0).bytes(999), [], "not text"),
        (CLEAN, ["--ignore", "w"], "no column 'w'; the columns are 'x', 'y'"),
        (CLEAN, ["--min-cluster-size", "7"], "from 1 to 6"),
        (CLEAN, ["--metric", "nope"], "unknown metric"),
        (CLEAN, ["--device", "cuda:99"], "unavailable"),
        (POINTS, ["--ignore", "x"], "apply to tables"),
        (np.array([{}], dtype=object), [], "not a valid .npy array"),
        (np.array([[1], [np.nan], [3]]), ["--scale"], "NaN in row 1;"),
        (LINE_MATRIX, ["--scale"], "scaling applies to features"),
        (np.triu(LINE_MATRIX), [], "one triangle"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_errors_are_one_message(run_bound, content, arguments, cause):
    result = run_bound(content, *arguments, "--json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


def test_unsupported_formats_and_oversized_files_are_rejected(run_bound, monkeypatch, tmp_path):
    assert "save the data as CSV" in run_bound(CLEAN, name="data.ods").stderr
    with (tmp_path / "header").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**3)}
        np.lib.format.write_array_header_1_0(file, header)
    assert (
        "not a valid .npy" in run_bound((tmp_path / "header").read_bytes(), name="huge.npy").stderr
    )
    memory = psutil.virtual_memory()._replace(available=100)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert "of memory" in run_bound(CLEAN).stderr


def test_raw_ceramic_file(request, run_bound):
    content = get_data_path(request, "raw/ceramic.csv").read_bytes()
    result = parse_json(run_bound(content, "--scale", "--metric", "manhattan", "--json"))
    assert result["upper_bound"] == pytest.approx(0.621, abs=5e-4)
    assert list(result["columns_left_out"]) == ["Ceramic Name", "Part"]
