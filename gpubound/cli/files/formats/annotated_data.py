"""AnnData stores: one embedding, and the requested columns of ``obs``."""

import contextlib
import math
from typing import Any

import numpy as np

from gpubound.backends.extras import import_extra
from gpubound.cli.files.declaration import File, file_format
from gpubound.cli.files.guards import require_memory, translate_errors
from gpubound.validation.arrays import choose_embedding
from gpubound.validation.cells import AnnotatedArray
from gpubound.validation.names import find_columns

_FORMAT_NAME = "AnnData store"


@file_format("an AnnData store", "annotated", ".h5ad .zarr", options="embedding")
def read_anndata(file: File) -> AnnotatedArray:
    io, is_zarr = import_extra("anndata.io"), file.path.suffix.lower() == ".zarr"

    def read_element(name: str) -> Any:
        require_memory(8 * _count_values(root[name]), name)
        return io.read_elem(root[name])

    with contextlib.ExitStack() as stack:
        with translate_errors(_FORMAT_NAME):
            if is_zarr:
                root = import_extra("zarr").open_group(file.path, mode="r")
            else:
                root = stack.enter_context(import_extra("h5py").File(file.path, "r"))
            # Files from before AnnData 0.7 store obs as an array, and cannot be read in part.
            if is_legacy := hasattr(root["obs"], "dtype"):
                require_memory(8 * _count_values(root), "this store")
                adata = (io.read_zarr if is_zarr else io.read_h5ad)(file.path)
                obs, obsm = adata.obs, adata.obsm
            else:
                obs, obsm = read_element("obs"), read_element("obsm") if "obsm" in root else {}
        key = choose_embedding(list(obsm), file.options.embedding)
        with translate_errors(_FORMAT_NAME):
            values = obsm[key] if key in obsm else adata.X if is_legacy else read_element("X")
    names = list(map(str, obs.columns))
    columns = {names[j]: _to_objects(obs.iloc[:, j]) for j in find_columns(file.labels, names)}
    return AnnotatedArray(values, _to_objects(obs.index), columns, key)


def _count_values(element: Any) -> int:
    if hasattr(element, "dtype"):
        return int(math.prod(element.shape or ()))
    return sum(_count_values(element[name]) for name in element)


def _to_objects(column: Any) -> np.ndarray:
    """Convert categorical and nullable dtypes to objects, with None for missing values."""
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column)
    return np.where(column.isna(), np.array(None), np.asarray(column.astype(object)))
