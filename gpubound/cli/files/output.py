"""Atomic output of tables and figures."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpubound.backends.extras import import_extra
from gpubound.rendering.plots import create_figure
from gpubound.rendering.saving import open_atomic_path

_TABLE_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FIGURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_PAGE_SUFFIXES = (".html", ".htm")
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


class OutputPaths(NamedTuple):
    points: Path | None
    plot: Path | None
    report: Path | None


def validate_outputs(outputs: OutputPaths, inputs: Sequence[Path]) -> None:
    """Validate the output paths before the computation starts."""
    allowed_suffixes = (tuple(_TABLE_SEPARATORS), _FIGURE_SUFFIXES, _PAGE_SUFFIXES)
    for path, suffixes in zip(outputs, allowed_suffixes, strict=True):
        if path is None:
            continue
        if path.exists() and any(path.samefile(other) for other in inputs):
            raise ValueError(f"{path} is an input, and is never overwritten; choose another name")
        if path.suffix.lower() not in suffixes:
            raise ValueError(f"{path} must end in one of {', '.join(suffixes)}")
        if not os.access(directory := path.resolve().parent, os.W_OK) or not directory.is_dir():
            raise ValueError(f"cannot write {path}: {directory} is not a writable directory")
    if outputs.plot or outputs.report:
        import_extra("matplotlib")


def write_table(frame: Any, path: Path) -> None:
    text_columns = [name for name in frame.columns if frame[name].dtype.kind not in "biuf"]
    escaped = frame.assign(
        **{name: frame[name].map(_escape_formula, na_action="ignore") for name in text_columns}
    )
    with open_atomic_path(path) as temporary_path:
        # The writer quotes cells with CR or LF only if the line terminator contains both.
        escaped.to_csv(
            temporary_path,
            sep=_TABLE_SEPARATORS[path.suffix.lower()],
            index=False,
            lineterminator="\r\n",
        )


def write_figure(result: Any, path: Path) -> None:
    figure = create_figure(result)
    with open_atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=150)


def _escape_formula(cell: Any) -> str:
    """Prefix a quote to text that a spreadsheet would evaluate as a formula."""
    text = str(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_formula(cell: str) -> str:
    return cell[1:].strip() if cell[:1] == "'" and _escape_formula(cell[1:]) == cell else cell
