"""The errors for optional dependencies that are not installed."""

import importlib.util
import sys

import pytest
from click.testing import CliRunner

from gpubound.backends.extras import import_extra
from gpubound.cli import main


@pytest.mark.parametrize(
    ("module", "version", "expected"),
    [
        ("h5py", (3, 14), "pip install h5py"),
        ("h5py", (3, 15), "use Python 3.14"),
        ("anndata", (3, 15), "use Python 3.14"),
        ("pyreadstat", (3, 15), r"gpubound\[spss\]: pip install pyreadstat"),
    ],
)
def test_import_error_names_the_fix(monkeypatch, module, version, expected):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module, None)
        patch.setattr(sys, "version_info", version)
        with pytest.raises(ImportError, match=expected):
            import_extra(module)


@pytest.mark.skipif(
    sys.version_info < (3, 15) or importlib.util.find_spec("h5py") is not None,
    reason="needs Python 3.15 without h5py",
)
def test_h5ad_file_on_python_315_names_python_314(tmp_path):
    (path := tmp_path / "cells.h5ad").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(64))
    result = CliRunner().invoke(main, ["bound", str(path)], catch_exceptions=False)
    assert result.exit_code != 0
    assert "use Python 3.14" in " ".join(result.stderr.split())
