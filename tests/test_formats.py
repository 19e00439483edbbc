"""File readers for every supported format."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import re
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
from click.testing import CliRunner
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

from gpubound.cli import main
from gpubound.cli.files import guards
from gpubound.cli.files.declaration import File, ReadOptions, Text
from gpubound.cli.files.label_file import read_label_file, read_label_rows
from gpubound.cli.files.load import load_file

X = np.array([[1, 2, 1], [2, 1, 1.5], [1.5, 1, 2], [8, 9, 8], [9, 7.5, 8], [8, 8, 9.5]])
LABELS, SCORE = [0, 0, 0, 1, 1, 1], 0.872497
FRAME = pd.DataFrame(X, columns=list("xyz"))
CSV = FRAME.to_csv(index=False, lineterminator="\n")


def format_lines(template, rows=X):
    return "".join(template.format(*row, i=i, k=LABELS[i]) + "\n" for i, row in enumerate(rows))


def build_zip(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.fixture
def save_file(tmp_path):
    def save_file(content, name="data.txt"):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save_file


@pytest.fixture
def load_content(save_file):
    def load_content(content, name="data.txt", labels=(), **options):
        return load_file(File(save_file(content, name), ReadOptions(**options), labels))

    return load_content


def write_spark_vectors(path):
    dense = [{"type": 1, "size": None, "indices": None, "values": list(row)} for row in X[:3]]
    sparse = [
        {"type": 0, "size": 3, "indices": [2, 0, 1], "values": [*row[[2, 0, 1]]]} for row in X
    ]
    pq.write_table(pa.table({"features": dense + sparse[3:]}), path)


def write_arrow_stream(path):
    table = pa.table({"vector": pa.array(X.tolist(), pa.list_(pa.float32(), 3))})
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=4)


def write_torch_file(path):
    torch = pytest.importorskip("torch")
    torch.save({"points": torch.tensor(X, dtype=torch.bfloat16), "epoch": 3}, path)


ARFF = "% about\n@RELATION r\n" + "".join(f"@attribute {n} numeric\n" for n in "xyz") + "@data\n"
SAME_POINTS = {
    "a.csv.gz": gzip.compress(CSV.encode()),
    "a.csv.bz2": bz2.compress(CSV.encode("utf-16")),
    "a.csv.xz": lzma.compress(CSV.encode()),
    "a.zip": build_zip(inner=CSV),
    "comments.txt": "## made up\n#######\n# Group: one\n## size is 3 here\n"
    + format_lines("{} {} {} g{k}"),
    "percent.txt": '% a 5" disc\n' + format_lines("{},{},{}\n% 1,2,3\n#remark") + "%end",
    "doubled_tab.txt": format_lines("{}\t{}\t{}").replace("2.0\t1.0\t1.5", "2.0\t\t1.0\t1.5"),
    "aligned_by_tabs.txt": "x\ty\tz\n" + format_lines("{}\t\t{}\t\t{}"),
    "qiime.tsv": "#SampleID\tx\ty\tz\n#q2:types"
    + "\tnumeric" * 3
    + format_lines("\ns{i}\t{}\t{}\t{}"),
    "colours.csv": format_lines("#ff000{i},{},{},{}"),
    "colours.txt": format_lines("#ff000{i} {} {} {}"),
    "numbered.csv": "id,x,y,z\n" + format_lines("#{i}a,{},{},{}"),
    "markdown.csv": "note,x,y,z\n" + format_lines('"text\n# heading",{},{},{}'),
    "inches.csv": 'size,x,y,z\nfive" disc,' + format_lines("n{i},{},{},{}").removeprefix("n0,"),
    "padded_quotes.csv": format_lines('{}, "a, b", {}, {}'),
    "decimal_commas.txt": format_lines("{};{};{}").replace(".", ","),
    "spaced_decimal_commas.txt": format_lines("{} {} {}").replace(".", ","),
    "lists_in_text.tsv": format_lines("a, b, c, d, e, f\t{}\t{}\t{}"),
    "last_unnamed.csv": "x,y,z,\n" + format_lines("{},{},{},p{i}"),
    "word2vec.txt": "6 3\n" + format_lines("w{i} {} {} {}"),
    "shape.csv": "6 3\n" + format_lines("{},{},{}"),
    "square.phy": "    6\n" + format_lines("taxon{i}    {} {} {} {} {} {}", cdist(X, X)),
    "libsvm.txt": format_lines("{k} 1:{} 2:{} 3:{}"),
    "a.mtx": lambda path: scipy.io.mmwrite(path, scipy.sparse.coo_array(X)),
    "dense.mtx": lambda path: scipy.io.mmwrite(path, X),
    "a.arff": ARFF + format_lines("{},{},{}"),
    "arrays.jsonl": format_lines("[{}, {}, {}]"),
    "arrays.txt": format_lines("[{}, {}, {}]\n"),
    "objects.json.gz": gzip.compress(FRAME.to_json(orient="records", lines=True).encode()),
    "spark.parquet": write_spark_vectors,
    "a.feather": lambda path: (
        pytest.importorskip("polars").DataFrame(X).write_ipc(path, compression="lz4")
    ),
    "stream.arrow": write_arrow_stream,
    "quoted.arff": ARFF.replace("@data", "@attribute 'a b' {é, 'b, c'}\n@attribute s string\n@data")
    + format_lines("{},{},{},é,'it\\'s'").replace("é", "'b, c'", 2),
    "fortran.mtx": "%%MatrixMarket matrix array real general\n% made\n6 3\n"
    + "".join(f"{value:.2E}\n".replace("E", "D") for value in X.T.flat),
    "mixed_id.jsonl": format_lines('{{"x": {}, "y": {}, "z": {}, "id": {i}}}').replace(
        ": 5}", ': "p"}'
    ),
    "nested.jsonl": format_lines('{{"point": {{"x": {}, "y": {}}}, "z": {}}}'),
    "spark.jsonl": format_lines(
        '{{"v": {{"type": 0, "size": 3, "indices": [0, 1, 2], "values": [{}, {}, {}]}}}}'
    ),
    "long_lines.txt": format_lines(
        '{{"x": {}, "y": {}, "z": {}, "note": "' + "a" * 1_100_000 + '"}}'
    ),
    "a.npz": lambda path: np.savez_compressed(path, X),
    "sparse.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.coo_array(X)),
    "a.pt": write_torch_file,
    "a.safetensors": lambda path: pytest.importorskip("safetensors.numpy").save_file(
        {"X": X}, path
    ),
    "a.mat": lambda path: scipy.io.savemat(path, {"X": X, "about": "words"}),
}


@pytest.mark.parametrize("name", SAME_POINTS)
def test_every_format_gives_the_same_score(save_file, name):
    path, labels = save_file(SAME_POINTS[name], name), save_file(format_lines("{k}"), "labels.txt")
    result = CliRunner().invoke(main, ["evaluate", str(path), "--labels", str(labels), "--json"])
    assert result.exit_code == 0, result.stderr
    assert json.loads(result.stdout)["asw"] == pytest.approx(SCORE, abs=1e-6)


INVALID_FILES = {
    "sparse.arff": (ARFF + format_lines("{{0 {}, 1 {}, 2 {}}}"), "sparse ARFF is not read"),
    "a.json": (json.dumps(X.tolist(), indent=1), "JSON is read only as JSON lines"),
    "records.txt": (FRAME.to_json(orient="records"), "JSON is read only as JSON lines"),
    "cut.jsonl": (format_lines("[{}, {}, {}]")[:-4], "not a valid table of JSON lines"),
    "printed.txt": (format_lines("p{i},[{},{},{}]").replace("]", ")"), "spread over several cells"),
    "tuples.txt": (format_lines("({}, {}, {})"), "spread over several cells"),
    "two_separators.txt": (format_lines("p{i};{},{},{},1,2"), "--separator"),
    "title_or_r.txt": ("My data\n7 1 2\n3 1 5\n9 2 2\n", "may be a title"),
    "wrong_shape.txt": ("7 3\n" + format_lines("{} {} {}"), "a shape.*--skip-rows 1"),
    "shape_or_point.txt": ("6 2\n" + format_lines("{} {}"), "--skip-rows 1.*--no-header"),
    "comment_or_row.csv": (format_lines("p{i},{},{},{}") + "# p,1,2,3\n", "a comment or a row"),
    "open_quote.csv": (format_lines("{},{},{},a").replace(",a", ',"a', 1), "quote is not closed"),
    "blank_corner.csv": (",7,3,5\n" + format_lines("p{i},{:.0f},{:.0f},{:.0f}"), "--header or"),
    "utf16_libsvm.txt": (format_lines("{k} 1:{} 2:{} 3:{}").encode("utf-16"), "libsvm"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-9], "not a valid compressed file"),
    "two.zip": (build_zip(a=CSV, b=CSV), "holds 2 files"),
    "pickle.dat": (pickle.dumps(X), "pickles are not read"),
    "raw.bin": (X.tobytes(), "nor in a binary format"),
    "a.h5": (b"\x89HDF\r\n\x1a\n\0", "h5py"),
    "two.npz": (lambda path: np.savez(path, a=X, b=X), "one of 'a', 'b' with --embedding"),
    "objects.npz": (lambda path: np.savez(path, np.array([{}])), "plain arrays"),
    "weights.arff": (ARFF + format_lines("{},{},{},{{2}}"), "line 7 has an instance weight"),
    "decimal_commas.mtx": (
        "%%MatrixMarket matrix array real general\n2 1\n1,5\n2\n",
        "invalid number",
    ),
    "bare_exponent.mtx": (
        "%%MatrixMarket matrix array real general\n2 1\n.1+101\n2\n",
        "invalid number",
    ),
    "wide.mtx": (
        "%%MatrixMarket matrix coordinate real general\n2 2000000000 1\n1 1 2\n",
        "renumber",
    ),
    "wide.libsvm": (format_lines("{k} 1:{} 2000000000:{}"), "renumber"),
    "kernel.libsvm": ("0 0:1 1:4 2:6\n1 0:2 1:6 2:18\n", "precomputed kernel"),
    "distinct_keys.jsonl": (
        "".join(f'{{"x": 1, "m": {{"k{i}": 1}}}}\n' for i in range(8000)),
        "same keys",
    ),
    "bad.dta": (CSV, "not a valid Stata"),
    "bad.feather": (CSV, "not a valid Feather"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_or_ambiguous_files_raise(load_content, name):
    content, cause = INVALID_FILES[name]
    with pytest.raises(ValueError, match=cause):
        load_content(content, name)


@pytest.mark.parametrize("member", ["xl/workbook.xml", "xl/worksheets/sheet1.xml", "xl/styles.xml"])
@pytest.mark.parametrize("damage", ["cut", "garbled"])
def test_a_corrupt_workbook(save_file, load_content, member, damage):
    path = save_file(FRAME.to_excel, "whole.xlsx")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
        start = archive.getinfo(member).header_offset + 30 + len(member)
    content = bytearray(path.read_bytes())
    content[start : start + 8] = b"\xff" * 8
    cut = build_zip(**members | {member: members[member][:-60]})
    with pytest.raises(ValueError, match=r"not a valid \.xlsx workbook"):
        load_content(cut if damage == "cut" else content, "damaged.xlsx")


def test_the_types_of_text_columns_and_the_numbers_of_rows(load_content):
    text = (
        "Title\nwhole,gap,real,zeros,long,hex,odd,group\n"
        f'1,1,0.1,0007,{2**64},0x1F,inf,1\n# remark\n\n-2,,1e3,8,1,2," a\nb ",2\n3,3,.5,9,2,3\n'
    )
    cells = load_content(text, labels=["gr*"])
    assert cells.rows.tolist() == [3, 6, 7]
    assert [column.dtype.kind for column in cells.columns] == [*"iffOOOOO"]
    np.testing.assert_equal(cells.columns[:3], [[1, -2, 3], [1, np.nan, 3], [0.1, 1000, 0.5]])
    assert [column.tolist() for column in cells.columns[3:]] == [
        ["0007", "8", "9"],
        [str(2**64), "1", "2"],
        ["0x1F", "2", "3"],
        ["inf", "a\nb", None],
        ["1", "2", None],
    ]


def test_a_short_row_keeps_its_row_number(load_content):
    cells = load_content("x,y,note\n1,2,a\n3,4\n\n5,6,c,,\n7,8,d\n")
    assert (cells.rows.tolist(), cells.columns[0].tolist()) == ([2, 3, 5, 6], [1, 3, 5, 7])


def test_numbers_are_rounded_exactly(load_content):
    values = np.random.default_rng(0).normal(size=(3000, 2)) * [1e-300, 1e17]
    cells = load_content(lambda path: np.savetxt(path, values, "%.17g", header="a b"))
    assert cells.header == ["a", "b"]
    np.testing.assert_array_equal(np.transpose(cells.columns), values)


@pytest.mark.parametrize(
    ("header", "template", "last"),
    [
        ("name,vector", 'p{i},"[{}, {}, {}]"', "[8.0, 8.0, 9.5]"),
        ("name\tvector", "p{i}\t[{}, {}, {}]", "[8.0, 8.0, 9.5]"),
        ("vector", "[{} {} {}]", "[8.0 8.0 9.5]"),
        ("name,price", "p{i},₹{}", "₹8.0"),
        ("#SampleID\tx", "p{i}\t{}", 8),
        ("#,x", "{i},{}", 8),
    ],
)
def test_a_header_is_detected_above_any_values(load_content, header, template, last):
    cells = load_content(f"{header}\n{format_lines(template)}")
    assert cells.header == header.replace("\t", ",").split(",")
    assert (len(cells.rows), cells.columns[-1][-1]) == (6, last)
    if "," in header:
        assert load_content(format_lines(template)).header is None


@pytest.mark.parametrize(("name", "character"), [("semicolon", ";"), ("TAB", "\t"), ("~", "~")])
def test_the_separator_can_be_named(load_content, name, character):
    cells = load_content(format_lines("a,1,2,3" + character + "{}"), separator=name)
    assert cells.columns[1].tolist() == X[:, 0].tolist()


def test_the_types_of_parquet_columns(load_content):
    frame = pd.DataFrame(
        {
            "single": np.float32([1.5, np.nan]),
            "count": pd.array([1, None], "Int8"),
            "region": pd.Categorical(["NA", None]),
            "day": pd.to_datetime(["2024-03-01", None]),
            "vector": [np.float32([1, 2]), None],
        },
        pd.RangeIndex(5, 7),
    )
    cells = load_content(frame.to_parquet, "a.parquet")
    index, single, count, region, day, vector = cells.columns
    assert (cells.header, cells.is_typed, index.tolist()) == (["", *frame], True, [5, 6])
    assert single.dtype == vector[0].dtype == np.float32
    np.testing.assert_equal(count, [1, np.nan])
    assert (region.tolist(), day[0][:10], day[1]) == (["NA", None], "2024-03-01", None)
    assert (vector[0].tolist(), vector[1]) == ([1, 2], None)


def test_labels_stored_beside_an_array(load_content):
    bundle = load_content(
        lambda path: np.savez(path, a=X, b=-X, y=LABELS), "a.npz", ["y"], embedding="b"
    )
    np.testing.assert_equal((bundle.values, bundle.columns), (-X, {"y": LABELS}))
    assert (
        load_content(format_lines("{k} 1:{} 2:{}"), labels=["Label"]).columns["label"].tolist()
        == LABELS
    )


def test_decompression_stops_at_the_memory_limit(load_content, monkeypatch):
    monkeypatch.setattr(guards, "get_free_memory", lambda: 10**7)
    with pytest.raises(MemoryError, match="of text or more"):
        load_content(gzip.compress(b"1,2\n" * 10**7), "a.gz")


@pytest.mark.parametrize(
    "labels",
    [
        ["deep blue", "red", "deep blue", "red", "pale red", "pale red"],
        ["Cluster 1", "Cluster 2"] * 3,
        ["T cells, CD4", "B cells", "T cells, CD8"] * 2,
        ["kind", *["T cells, CD4", "T cells, CD8"] * 3],
        ["#ff0000", "#00ff00"] * 3,
        ["# 1", "# 2"] * 3,
    ],
)
def test_one_column_of_labels_is_not_split(labels):
    rows = read_label_rows(Text("\n".join(labels).encode(), None))
    assert rows == {k: [label] for k, label in enumerate(labels, 1)}


@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", " "])
def test_rows_of_labels(separator):
    text = "# by hand\n#SampleID,kind\n#q2:types,categorical\na,x\n\nb,x\n% done\nc,y\nd,y\n"
    rows = read_label_rows(Text(text.replace(",", separator).encode(), None))
    assert rows == {
        2: ["#SampleID", "kind"],
        4: ["a", "x"],
        6: ["b", "x"],
        8: ["c", "y"],
        9: ["d", "y"],
    }


@pytest.mark.parametrize("names", [["k"], ["k", "m"]])
def test_r_row_names_in_a_label_file(names):
    frame = pd.DataFrame({name: [*"aaabbb"] for name in names}, [*"uvwxyz"])
    text = frame.to_csv(sep="\t", quoting=1, index_label=False)
    assert read_label_rows(Text(text.encode(), None))[1] == ["", *names]


@pytest.mark.parametrize("terminator", ["\n", ",\n"])
def test_r_row_names_shift_the_header(load_content, terminator):
    text = FRAME.to_csv(index_label=False, lineterminator="\n").replace("\n", terminator)
    assert load_content(text).header == ["", *"xyz"]


def test_reading_text_does_not_import_pandas(save_file):
    code = (
        "import sys, pathlib; from gpubound.cli.files.load import File, load_file; "
        "load_file(File(pathlib.Path(sys.argv[1]))); "
        "assert 'pandas' not in sys.modules"
    )
    subprocess.check_call([sys.executable, "-c", code, save_file("a,b,c\n1,x,2\n,y\n3,z,4\n")])


def run_command(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def write_spss(path):
    frame, value_labels = FRAME.assign(group=LABELS), {"group": {0: "low", 1: "high"}}
    pytest.importorskip("pyreadstat").write_sav(frame, path, variable_value_labels=value_labels)


def write_polars_categorical(path, dtype_name):
    pl = pytest.importorskip("polars")
    dtype = pl.Enum(["b", "a"]) if dtype_name == "Enum" else pl.Categorical
    pl.DataFrame(X).with_columns(group=pl.Series([*"aaabbb"], dtype=dtype)).write_ipc(path)


def build_anndata():
    obs = pd.DataFrame({"group": pd.Categorical([*"aaabbb"])}, [*"uvwxyz"])
    return pytest.importorskip("anndata").AnnData(X[::-1] ** 2, obs, obsm={"X_pca": X})


def write_legacy_h5ad(path):
    """Write the layout of AnnData 0.6, which scanpy's pbmc68k_reduced has."""
    pytest.importorskip("anndata")
    with pytest.importorskip("h5py").File(path, "w") as root:
        root["X"] = X[::-1] ** 2
        root["obs"] = np.array(
            [*zip("uvwxyz", LABELS, strict=True)], [("index", "S1"), ("group", "i1")]
        )
        root["var"] = np.array([*zip("pqr")], [("index", "S1")])
        root["obsm"] = np.array([(row,) for row in X], [("X_pca", "f8", (3,))])
        root["uns/group_categories"] = np.array([b"a", b"b"])


def write_zarr(path):
    pytest.importorskip("zarr")
    with warnings.catch_warnings(action="ignore"):
        build_anndata().write_zarr(path)


LABELLED_FILES = {
    "a.dta": lambda path: FRAME.assign(group=pd.Categorical([*"aaabbb"])).to_stata(
        path, write_index=False
    ),
    "a.sav": write_spss,
    "categorical.arrow": lambda path: write_polars_categorical(path, "Categorical"),
    "enum.arrow": lambda path: write_polars_categorical(path, "Enum"),
    "a.h5ad": lambda path: build_anndata().write_h5ad(path),
    "indexed_keys.h5ad": lambda path: build_anndata().write_h5ad(path, compat="0.14"),
    "legacy.h5ad": write_legacy_h5ad,
    "a.zarr": write_zarr,
    "nan.jsonl": format_lines('{{"x": {}, "y": {}, "z": {}, "group": {k}}}')
    + '{"x": NaN, "y": 1, "z": 1, "group": 0}\n',
}


@pytest.mark.parametrize("name", LABELLED_FILES)
def test_formats_with_a_label_column(save_file, name):
    path = save_file(LABELLED_FILES[name], name)
    result = run_command("evaluate", path, "--labels", "group", "--missing", "drop")
    assert result["asw"] == pytest.approx(SCORE, abs=1e-6)


def test_anndata_reads_x_only_on_request(save_file):
    path = save_file(lambda path: build_anndata().write_h5ad(path), "a.h5ad")
    np.testing.assert_equal(load_file(File(path, ReadOptions(embedding="X"))).values, X[::-1] ** 2)
    with pytest.importorskip("h5py").File(path, "r+") as root:
        root["X"].attrs["encoding-type"] = "unreadable"
    np.testing.assert_equal(load_file(File(path)).values, X)


def test_a_zarr_store_as_a_label_file(save_file):
    points = save_file(FRAME.set_axis([*"uvwxyz"]).iloc[[3, 0, 4, 1, 5, 2]].to_csv())
    result = run_command("evaluate", points, "--labels", f"{save_file(write_zarr, 'a.zarr')}:group")
    assert result["asw"] == pytest.approx(SCORE, abs=1e-6)


def test_other_directories_raise(tmp_path):
    with pytest.raises(ValueError, match="directory"):
        load_file(File(tmp_path))


@pytest.mark.parametrize(
    ("encoding", "name"), [("gbk", "类别"), ("cp1251", "группа"), ("shift_jis", "分類")]
)
def test_a_legacy_encoding_names_the_option(save_file, encoding, name):
    path = save_file(FRAME.assign(**{name: LABELS}).to_csv(index=False).encode(encoding))
    assert (
        "--encoding" in CliRunner().invoke(main, ["evaluate", str(path), "--labels", name]).stderr
    )
    result = run_command("evaluate", path, "--labels", name, "--encoding", encoding)
    assert result["asw"] == pytest.approx(SCORE, abs=1e-6)


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
@pytest.mark.parametrize(
    ("id_template", "names"),
    [
        ("@user{}", ["=a", "-b"]),
        ("'@user{}", ["'=a", "+b"]),
        ("# {}", ["% a", "# b"]),
        ("gi|{}|x;1", ["1;2", "3;4"]),
        (None, ["cluster", "other"]),
        (None, ["a;1, b", "a;2, b"]),
    ],
)
def test_the_output_of_improve_reads_back(save_file, tmp_path, suffix, id_template, names):
    frame = FRAME.assign(group=[names[label] for label in LABELS])
    if id_template:
        frame.insert(0, "id", list(map(id_template.format, range(6))))
    points, output = save_file(frame.to_parquet, "a.parquet"), tmp_path / f"out{suffix}"
    run_command("improve", points, "--labels", "group", "--out", output)
    for column in ("cluster", "given"):
        result = run_command("evaluate", points, "--labels", f"{output}:{column}")
        assert result["asw"] == pytest.approx(SCORE, abs=1e-6)
    (labels,) = read_label_file(output, "given", load_file(File(points)), ReadOptions())
    assert labels.cells.tolist() == [names[label].lstrip("'") for label in LABELS]


@pytest.mark.parametrize("size", [5, 90])
@pytest.mark.parametrize("is_upper", [False, True])
@pytest.mark.parametrize("has_diagonal", [False, True])
@pytest.mark.parametrize("style", ["phylip", "ragged", "headerless", "blank", "NA"])
def test_a_triangle_has_every_row_and_nan_in_absent_cells(
    load_content, size, is_upper, has_diagonal, style
):
    points = np.random.default_rng(0).random((size, 2))
    mask = np.tri(size, k=has_diagonal - 1, dtype=bool)
    expected = np.where(mask.T if is_upper else mask, cdist(points, points).round(4), np.nan)
    names = [f"s{i}" for i in range(size)]
    text = pd.DataFrame(expected, names, names).to_csv(na_rep="NA" * (style == "NA"))
    if style not in ("blank", "NA"):
        header, _, body = re.sub(",+", ",", text).replace(",\n", "\n").partition("\n")
        text = {
            "phylip": f"{size}\n{body}".replace(",", "  "),
            "ragged": f"{header}\n{body}",
            "headerless": body,
        }[style]
    cells = load_content(text)
    assert cells.columns[0].tolist() == names
    assert cells.header == (None if style in ("phylip", "headerless") else ["", *names])
    np.testing.assert_equal(np.transpose(cells.columns[1:]), expected)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("7 3\n" + format_lines("{} {} {}"), {"skip_rows": 1}),
        ("My data\n" + format_lines("{} {} {}"), {"skip_rows": 1}),
        ("2001,2002,2003\n" + format_lines("{},{},{}"), {"header": True}),
        ("# x y z\n" + format_lines("{} {} {}"), {"header": True}),
    ],
)
def test_options_resolve_an_ambiguous_first_row(load_content, content, options):
    np.testing.assert_equal(np.transpose(load_content(content, **options).columns), X)


def score_file(path, *options):
    arguments = ["evaluate", str(path), "--labels", "group", "--no-search", "--json", *options]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    return result.stderr if result.exit_code else json.loads(result.stdout)["asw"]


SURVEY = pd.DataFrame({"x": np.arange(12) ** 1.5, "z": np.arange(12) % 5, "group": list("ab") * 6})


@pytest.mark.parametrize("value_labels", [{0: "none"}, {0: "low", 1: "low"}])
def test_a_partly_labeled_stata_variable_is_numeric(tmp_path, value_labels):
    SURVEY.to_stata(tmp_path / "a.dta", write_index=False, value_labels={"z": value_labels})
    SURVEY.to_csv(tmp_path / "a.csv", index=False, encoding="utf-8-sig")
    expected = score_file(tmp_path / "a.csv", "--encoding", "utf-8-sig")
    assert score_file(tmp_path / "a.dta") == pytest.approx(expected)


def test_a_bar_in_every_row_does_not_replace_the_comma(tmp_path):
    SURVEY.assign(x=SURVEY.x + 0.1, tags="Film|1990").to_csv(
        path := tmp_path / "a.csv", index=False
    )
    assert "--separator" in score_file(path)
    expected = silhouette_score(SURVEY[["x", "z"]], SURVEY.group)
    assert score_file(path, "--separator", ",") == pytest.approx(expected)


def test_two_stray_quotes_do_not_absorb_rows(tmp_path):
    notes = ['"x' if i in (3, 8) else "k" for i in range(12)]
    SURVEY.assign(n=notes).to_csv(tmp_path / "a.tsv", index=False, sep="\t", quoting=3)
    assert "quote is not closed" in score_file(tmp_path / "a.tsv")


def test_an_arff_row_may_end_in_a_comment_but_not_a_weight(tmp_path):
    header = "@relation r\n@attribute x real\n@attribute group string\n@data\n"
    (path := tmp_path / "a.arff").write_text(header + "0,a % c\n1,a\n10,b\n11,b\n")
    assert score_file(path) == pytest.approx(0.899749, abs=1e-6)
    path.write_text(path.read_text().replace("% c", "{5}"))
    assert "instance weight" in score_file(path)
