"""Formats that hold one dense or sparse array: .npy, MatrixMarket and libsvm."""

import contextlib
import io
import math
import re

import numpy as np

from gpubound.backends.extras import import_extra
from gpubound.cli.files.declaration import File, file_format
from gpubound.cli.files.decoding import read_text
from gpubound.cli.files.guards import require_memory, translate_errors, validate_density
from gpubound.engine.settings import format_size
from gpubound.validation.cells import AnnotatedArray
from gpubound.validation.names import find_columns

_RENUMBER = "renumber the indices consecutively"
_LIBSVM_SIGNATURE = (
    rb"(#.*\n|[-+\d. \r]*\n)*+"  # comments, and points whose features are all 0
    rb"[ \t]*([-+\d.,e]+|\d+:[-+\d.e]+)([ \t]+(qid|\d+):[-+\d.e]+)++[ \t\r]*(#|\n|\Z)"
)


@file_format("a .npy file", "array", ".npy", rb"\x93NUMPY")
def read_npy(file: File) -> AnnotatedArray:
    try:
        return AnnotatedArray(np.lib.format.open_memmap(file.path, mode="r"))
    except (ValueError, OverflowError) as error:
        cause = str(error)
    with contextlib.suppress(ValueError), file.path.open("rb") as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            if (size := math.prod(shape) * dtype.itemsize) > file.path.stat().st_size:
                cause = f"its header declares shape {shape}, which takes {format_size(size)}"
    raise ValueError(f"the file is not a valid .npy array of numbers: {cause}")


@file_format("a MatrixMarket file", "array", signature=rb"(?i)\s*%+MatrixMarket")
def read_matrix_market(file: File) -> AnnotatedArray:
    import scipy.io
    import scipy.sparse

    # SciPy silently truncates a value at the first character that it does not expect.
    banner, body = re.split(rb"(?m)^(?=[ \t]*\d)|\Z", read_text(file.path, None), maxsplit=1)
    body = body.lower().replace(b"d", b"e")  # Fortran's exponent
    if invalid := re.search(rb"[^-+.\de\snaif]|[-+](?<=[\d.].)", body):
        context = body[max(0, invalid.start() - 10) : invalid.end() + 10].decode(errors="replace")
        raise ValueError(f"invalid number near {context!r}; write numbers as in 1.5e-3")
    data = re.sub(rb"(?i)\binteger\b", b"real", banner) + body
    with translate_errors("MatrixMarket file"):
        row_count, column_count, value_count, *_ = scipy.io.mminfo(io.BytesIO(data))
    validate_density(max(row_count, column_count), "rows or columns", value_count, _RENUMBER)
    require_memory(48 * value_count + 8 * row_count, f"{value_count:,} values")
    with translate_errors("MatrixMarket file"):
        matrix = scipy.io.mmread(io.BytesIO(data), spmatrix=False)
    return AnnotatedArray(matrix.tocsr() if scipy.sparse.issparse(matrix) else matrix)


@file_format("a libsvm file", "annotated", ".libsvm .svmlight", _LIBSVM_SIGNATURE)
def read_libsvm(file: File) -> AnnotatedArray:
    load, data = import_extra("sklearn.datasets").load_svmlight_file, read_text(file.path, None)
    with translate_errors("libsvm file"):
        values, classes = load(io.BytesIO(data))
    validate_density(values.shape[1], "columns", values.nnz, _RENUMBER)
    serials = values[:, [0]].toarray().ravel()
    is_serial = (
        len(set(serials)) == len(serials) and np.isin(serials, np.arange(1, values.shape[1])).all()
    )
    if is_serial and re.search(rb"\s0:", data):
        raise ValueError(
            "index 0 holds serial numbers, so this is a precomputed kernel; convert it to "
            "distances, sqrt(K[i, i] + K[j, j] - 2 K[i, j]), and save those as .npy"
        )
    if np.isfinite(classes).all() and not (classes % 1).any():
        classes = classes.astype(np.int64)
    is_requested = find_columns(file.labels, ["label"])
    return AnnotatedArray(values, columns={"label": classes} if is_requested else {})
