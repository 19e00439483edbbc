"""Format detection and loading, with errors for unsupported formats."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from gpubound.cli.files import formats
from gpubound.cli.files.declaration import (
    LAYOUT_OPTIONS,
    File,
    Format,
    ReadOptions,
    Text,
    file_format,
)
from gpubound.cli.files.decoding import read_prefix, read_text
from gpubound.cli.files.text.separator import NO_SEPARATOR
from gpubound.validation.cells import AnnotatedArray, Cells

_LABEL_FILE_OPTIONS = {"sheet", "encoding", "separator"}
_PREFIX_BYTES = 1 << 18
_AS_CSV = "save the data as CSV or .xlsx"
_FROM_PYTHON = "load it in Python, and save the data as CSV, Parquet or .npy"
_HDF5 = "HDF5 files other than .h5ad are not read; load the array with h5py, and numpy.save it"
_PICKLE = f"pickles are not read, since they can run code; if you trust this one, {_FROM_PYTHON}"
_R = "R's own files are not read; in R, save the data as CSV with write.csv"

_UNSUPPORTED_SUFFIXES = {
    ".xls .xlsb .ods .numbers": f"this kind of workbook is not read; {_AS_CSV}",
    ".sas7bdat .xpt": f"SAS files are not read; {_AS_CSV}",
    ".pkl .pickle .joblib": _PICKLE,
    ".rds .rda .rdata": _R,
    ".orc .avro .fvecs .bvecs .ivecs": f"this binary format is not read; {_FROM_PYTHON}",
}
_UNSUPPORTED_SIGNATURES = {
    rb"MATLAB 7\.3 MAT": "MATLAB 7.3 files are not read; in MATLAB, save the data with -v7",
    rb"\x89HDF": _HDF5,
    rb"\x80[\x02-\x05]": _PICKLE,
    rb"RD[AX]\d\n|X\n\x00": _R,
    rb"\xd0\xcf\x11\xe0": f"old or encrypted Office files are not read; {_AS_CSV}",
    rb"SQLite format 3": f"SQLite databases are not read; {_AS_CSV}",
    rb"%PDF-": f"PDF files are not read; {_AS_CSV}",
    rb"(?s:.{257})ustar[\x00 ]|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": (
        "tar, Zstandard, 7z and RAR archives are not read; extract the file first"
    ),
    rb"(?i)\s*<(\?xml|!doctype|html|table)": f"XML and HTML are not read; {_AS_CSV}",
    rb"(?i)\s*#nexus": f"NEXUS files are not read; {_AS_CSV}",
    rb'\s*(\{\s*"|\[\s*[\[{]|\[[^\]]*\]\s*\Z)': (
        "JSON is read only as JSON lines, with one array or object on each line; "
        "convert it with pandas.read_json and DataFrame.to_csv"
    ),
}
_SEPARATOR_NAMES = {
    **dict.fromkeys(("tab", r"\t"), "\t"),
    **dict.fromkeys(("space", "spaces", "whitespace"), " "),
    **dict.fromkeys(("bar", "pipe"), "|"),
    **{"comma": ",", "semicolon": ";", "colon": ":", "none": NO_SEPARATOR},
}


def detect_format(path: Path) -> Format:
    """Return the format of ``path``, or raise if it is unsupported."""
    file_format = _match_suffix(path)
    if not file_format and path.is_dir():
        raise ValueError("it is a directory; only AnnData stores with the suffix .zarr are read")
    if not file_format and path.is_file():  # a pipe can be read only once
        file_format = _match_signature(read_prefix(path, _PREFIX_BYTES))
    return file_format or _read_delimited


def load_file(file: File) -> Cells | AnnotatedArray:
    file_format = detect_format(file.path)
    if file_format.kind == "text":
        from gpubound.cli.files.text.table import read_table  # imports Arrow

        return read_table(file_format.read(file), file)
    if file_format.kind == "array" and file.labels:
        raise ValueError(
            f"{file_format.name} has no columns, and there is no file {file.labels[0]!r}"
        )
    content: Cells | AnnotatedArray = file_format.read(file)
    return content


def validate_options(paths: Sequence[Path], options: ReadOptions) -> None:
    """Raise if an option applies neither to the points, ``paths[0]``, nor to a label file."""
    points_format, *label_formats = map(detect_format, paths)
    label_options = {name for other in label_formats for name in other.options.split()}
    applicable = label_options & _LABEL_FILE_OPTIONS | set(points_format.options.split())
    for name, value in asdict(options).items():
        if value != getattr(ReadOptions, name) and name not in applicable:
            raise ValueError(f"--{name.replace('_', '-')} does not apply to {points_format.name}")


@functools.cache
def _list_formats() -> list[Format]:
    names = (info.name for info in pkgutil.iter_modules(formats.__path__, f"{formats.__name__}."))
    members = (member for name in names for member in vars(importlib.import_module(name)).values())
    return [member for member in members if isinstance(member, Format)]


def _match_suffix(path: Path) -> Format | None:
    suffix = path.suffix.lower()
    for suffixes, reason in _UNSUPPORTED_SUFFIXES.items():
        if suffix in suffixes.split():
            raise ValueError(reason)
    return next((known for known in _list_formats() if suffix in known.suffixes.split()), None)


def _match_signature(data: bytes) -> Format | None:
    prefix = data[:_PREFIX_BYTES].removeprefix(b"\xef\xbb\xbf")
    for known in _list_formats():
        if known.signature and re.match(known.signature, prefix):
            return known
    for pattern, reason in _UNSUPPORTED_SIGNATURES.items():
        if re.match(pattern, prefix):
            raise ValueError(reason)
    return None


@file_format("a text file", "text", options=f"{LAYOUT_OPTIONS} encoding separator")
def _read_delimited(file: File) -> Text:
    data, name = read_text(file.path, file.options.encoding), file.options.separator
    if other := _match_signature(data):  # visible only after transcoding
        raise ValueError(f"it is {other.name}, which must be saved as UTF-8 to be detected")
    separator = _SEPARATOR_NAMES.get(name.lower(), name) if name else None
    if separator and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'):
        raise ValueError(
            "--separator must be one ASCII character, or tab, space, comma, semicolon, bar or "
            f"none, but it is {name!r}"
        )
    return Text(data, separator)
