"""Conversion of a command's arguments to its data, its labels and the library's keywords."""

import contextlib
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from gpubound import BackendError
from gpubound.backends.extras import import_extra
from gpubound.cli.files.declaration import File, ReadOptions
from gpubound.cli.files.label_file import read_label_file
from gpubound.cli.files.load import load_file, validate_options
from gpubound.cli.files.output import OutputPaths, validate_outputs
from gpubound.metrics.lookup import find_metric
from gpubound.results.formatting import escape_control_characters
from gpubound.validation.cells import AnnotatedArray, Cells
from gpubound.validation.dataset import Dataset, read_dataset
from gpubound.validation.label_cells import MISSING_MARKER
from gpubound.validation.labelings import Labelings
from gpubound.validation.labels import AUTO
from gpubound.validation.names import split_names
from gpubound.validation.options import InputOptions

_USER_ERRORS = (ValueError, TypeError, MemoryError, OSError, ImportError, BackendError)

type _LabelFile = tuple[Path, str | None]  # the path, and optionally a column name


@dataclass(frozen=True)
class Inputs:
    path: Path
    dataset: Dataset
    first_row: int | None  # of a table's data, as a spreadsheet numbers it
    labels: dict[str, Labelings]  # by source: a column name or a label file
    matched_by: dict[str, str]  # by label file
    noise: Any
    keywords: dict[str, Any]
    outputs: OutputPaths
    as_json: bool

    @property
    def points(self) -> Dataset:
        """The dataset without its table, so that a result does not list the columns again."""
        return replace(self.dataset, table=None)

    def get_labeling(self, source: str | None) -> np.ndarray | None:
        """Return the labeling in ``source``, or raise if it holds several."""
        try:
            return None if source is None else self.labels[source].get_single()
        except ValueError as error:
            advice = ", as FILE:COLUMN" * (source in self.matched_by)
            raise ValueError(f"{source}: {error}{advice}") from error


@contextlib.contextmanager
def open_inputs(arguments: dict[str, Any], sources: Sequence[str | None] = ()) -> Iterator[Inputs]:
    """Read the points and the labels, and convert an error in the block to one message.

    ``sources`` name label columns or label files.
    """
    keywords: dict[str, Any] = arguments | {"_is_command": True}
    path, address, as_json = map(keywords.pop, ("file", "scheduler", "as_json"))
    read_options = ReadOptions(**{f.name: keywords.pop(f.name) for f in fields(ReadOptions)})
    outputs = OutputPaths(*(keywords.pop(name, None) for name in OutputPaths._fields))
    input_options = _pop_input_options(keywords)
    if len(devices := keywords["device"]) < 2:
        keywords["device"] = devices[0] if devices else None
    label_files = {source: _parse_label_file(source) for source in sources if source}
    with _report_errors(path), contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))  # about fonts and k-means
        if keywords["progress"] is not False:
            stack.enter_context(_log_to_stderr())
        paths = [path, *(file[0] for file in label_files.values() if file)]
        validate_outputs(outputs, paths)
        validate_options(paths, read_options)
        label_columns = [source for source, file in label_files.items() if not file]
        content = load_file(File(path, read_options, label_columns))
        dataset = _build_dataset(
            content, label_files, read_options, input_options, keywords["metric"]
        )
        labels = dict(zip(label_files, dataset.labels, strict=True))
        matched_by = {s: labels[s].match.format_description() for s in labels if label_files[s]}
        if address:
            client = import_extra("distributed").Client(address, timeout=10)
            keywords["client"] = stack.enter_context(client)
        first_row = int(content.rows[0]) if isinstance(content, Cells) else None
        noise = input_options.noise
        yield Inputs(
            path, dataset, first_row, labels, matched_by, noise, keywords, outputs, as_json
        )


def _build_dataset(
    content: Cells | AnnotatedArray,
    label_files: dict[str, _LabelFile | None],
    read_options: ReadOptions,
    input_options: InputOptions,
    metric_name: str | None,
) -> Dataset:
    """Attach the labels of each source. One with no file is a column of ``content``."""
    if isinstance(content, Cells):
        columns = split_names(input_options.columns, content.header or [])
        input_options = replace(input_options, columns=columns, decimal=read_options.decimal)
    label_sources: list[tuple[str, Any]] = []
    for source, file in label_files.items():
        if file is None:
            label_sources.append(("", source))
            continue
        path, column = file
        with _report_errors(path):
            label_sources.append((str(path), read_label_file(path, column, content, read_options)))
    metric = find_metric(metric_name, {})
    return read_dataset(content, metric.name if metric else None, label_sources, input_options)


def _pop_input_options(arguments: dict[str, Any]) -> InputOptions:
    """Remove and return the options that determine the meaning of columns and labels."""
    is_literal, noise_labels = arguments.pop("literal_labels", False), arguments.pop("noise", ())
    noise: Any = [
        np.nan if MISSING_MARKER.fullmatch(label) and not (label and is_literal) else label
        for label in noise_labels
    ]
    if noise_labels in ((), (AUTO,), ("none",)):
        noise = None if noise_labels == ("none",) else AUTO
    columns, ignore, keep = map(arguments.pop, ("columns", "ignore", "keep"))
    in_order, drops = arguments.pop("in_order", False), arguments["missing"] == "drop"
    return InputOptions(
        columns, ignore, keep, in_order, is_literal, noise, drops_missing=drops, is_command=True
    )


def _parse_label_file(source: str) -> _LabelFile | None:
    """Parse FILE or FILE:COLUMN. A name with no suffix is a column, even if such a file exists."""
    file_name, _, column_name = source.rpartition(":")
    for path, column in ((Path(source), None), (Path(file_name), column_name)):
        with contextlib.suppress(OSError):
            if (path.suffix or len(path.parts) > 1 or source.startswith("./")) and (
                path.is_file() or (path.suffix == ".zarr" and path.is_dir())
            ):
                return path, column
    return None


@contextlib.contextmanager
def _log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("gpubound"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def _report_errors(path: Path) -> Iterator[None]:
    """Prefix an error with ``path``, and rewrite the keywords that it names as flags."""
    try:
        yield
    except _USER_ERRORS as error:
        message = str(error).replace("missing='drop'", "--missing drop")
        message = re.sub(r"noise=(None|\[[-\d, ]+\])", _format_noise_flags, message)
        raise click.ClickException(escape_control_characters(f"{path}: {message}")) from error


def _format_noise_flags(argument: re.Match[str]) -> str:
    return " ".join(f"--noise={label}" for label in argument[1].strip("[]").lower().split(", "))
