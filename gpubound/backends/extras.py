"""Importing optional dependencies."""

import importlib
import sys
from typing import Any

_EXTRAS = {
    "anndata": "h5ad",
    "distributed": "dask",
    "h5py": "h5ad",
    "kmedoids": "cluster",
    "matplotlib": "plot",
    "openpyxl": "xlsx",
    "pyreadstat": "spss",
    "safetensors": "safetensors",
    "sklearn": "cluster",
    "torch": "torch",
    "zarr": "h5ad",
}
_PACKAGES = {"sklearn": "scikit-learn"}


def import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        library = module.partition(".")[0]
        if _EXTRAS[library] == "h5ad" and sys.version_info >= (3, 15):
            raise ImportError(
                ".h5ad and .zarr files need anndata and h5py, and h5py has no wheel for Python "
                "3.15: use Python 3.14, and install gpubound[h5ad] there"
            ) from error
        package = _PACKAGES.get(library, library)
        extra = f"gpubound[{_EXTRAS[library]}]"
        raise ImportError(f"this needs {package}, of {extra}: pip install {package}") from error
