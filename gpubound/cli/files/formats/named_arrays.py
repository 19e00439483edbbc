"""Formats that hold several named arrays. Only the selected arrays are read."""

import math
import pickle
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from gpubound.backends.extras import import_extra
from gpubound.cli.files.declaration import File, Format
from gpubound.cli.files.guards import get_uncompressed_size, require_memory, translate_errors
from gpubound.validation.cells import AnnotatedArray
from gpubound.validation.names import find_columns, quote_names

type Archive = tuple[list[str], Callable[[str], Any]]  # the names, and a reader for one array


def _archive_format(
    name: str, suffixes: str = "", signature: bytes | None = None
) -> Callable[[Callable[[File], Archive]], Format]:
    return lambda open_archive: Format(
        lambda file: _select_arrays(file, open_archive, f"{name} of plain arrays"),
        f"a {name}",
        "annotated",
        suffixes,
        signature,
        "embedding",
    )


def _select_arrays(
    file: File, open_archive: Callable[[File], Archive], format_name: str
) -> AnnotatedArray:
    with translate_errors(format_name):
        names, read_array = open_archive(file)
    key = file.options.embedding
    label_names = [names[j] for j in find_columns(file.labels, names)]
    if not (candidates := [name for name in names if name not in label_names]):
        raise ValueError("the file holds no array of points")
    if (key not in candidates) if key else len(candidates) > 1:
        cause = f"there is no array {key!r}" if key else "the file holds several arrays"
        raise ValueError(f"{cause}; name one of {quote_names(candidates)} with --embedding")
    with translate_errors(format_name):
        values = read_array(key or candidates[0])
        columns = {name: np.squeeze(read_array(name)) for name in label_names}
    for name, column in columns.items():
        if column.ndim != 1:
            raise ValueError(f"the array {name!r} has shape {column.shape}, but labels must be 1-D")
    return AnnotatedArray(values, columns=columns)


@_archive_format(".npz file", ".npz")
def open_npz(file: File) -> Archive:
    import scipy.sparse

    def read_array(name: str) -> Any:
        with np.load(file.path) as arrays:
            return arrays[name]

    require_memory(2 * get_uncompressed_size(file.path), "these arrays")
    with np.load(file.path) as arrays:
        names = list(arrays)
    if {"format", "shape", "data"} <= set(names):
        return ["matrix"], lambda _: scipy.sparse.load_npz(file.path).tocsr()
    return names, read_array


@_archive_format("MATLAB file", signature=rb"MATLAB 5\.0 MAT")
def open_matlab(file: File) -> Archive:
    import scipy.io

    sizes = {
        name: 0 if matlab_class == "sparse" else math.prod(shape)
        for name, shape, matlab_class in scipy.io.whosmat(file.path)
        if matlab_class not in ("char", "cell", "struct", "object", "function", "opaque")
    }

    def read_array(name: str) -> Any:
        require_memory(16 * sizes[name], f"{sizes[name]:,} values")
        return scipy.io.loadmat(file.path, variable_names=[name], spmatrix=False)[name]

    return list(sizes), read_array


@_archive_format(".safetensors file", ".safetensors")
def open_safetensors(file: File) -> Archive:
    tensors = import_extra("safetensors").safe_open(file.path, framework="numpy")

    def read_array(name: str) -> Any:
        tensor = tensors.get_slice(name)
        require_memory(8 * math.prod(tensor.get_shape()), f"the array {name!r}")
        if tensor.get_dtype().startswith(("BF", "F8")):
            raise ValueError(f"NumPy has no {tensor.get_dtype()}; save the tensor as float32")
        return tensors.get_tensor(name)

    return list(tensors.keys()), read_array


@_archive_format("Torch file", ".pt .pth")
def open_torch(file: File) -> Archive:
    torch, path = import_extra("torch"), file.path
    size = get_uncompressed_size(path) if zipfile.is_zipfile(path) else path.stat().st_size
    require_memory(3 * size, "these tensors")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:  # its message advises running the file's code
        raise ValueError("only tensors are read; save the points with numpy.save") from error
    items = content.items() if isinstance(content, dict) else [("tensor", content)]
    tensors = {str(name): value for name, value in items if torch.is_tensor(value)}

    def read_array(name: str) -> Any:
        tensor = tensors[name].detach()
        require_memory(8 * tensor.numel(), f"{tensor.numel():,} values")
        needs_upcast = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if needs_upcast else tensor).to_dense().numpy()

    return list(tensors), read_array
