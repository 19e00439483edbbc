"""Resolving a source of labels to labelings in the order of the points."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpubound.validation import frames
from gpubound.validation.cells import AnnotatedArray
from gpubound.validation.label_cells import LabelColumn
from gpubound.validation.matching import Key, Match, match_rows
from gpubound.validation.names import find_columns, quote_names
from gpubound.validation.options import InputOptions


@dataclass(frozen=True)
class Labelings:
    """The labelings that one name, wildcard, file or array stands for, in the points' order."""

    by_name: dict[str | None, Any]
    match: Match = field(default_factory=Match)

    def get_single(self) -> Any:
        if len(self.by_name) > 1:
            names = quote_names(list(self.by_name))
            raise ValueError(f"there are several labelings ({names}); name one of those columns")
        return next(iter(self.by_name.values()))


def find_label_columns(pattern: str, source: AnnotatedArray) -> list[LabelColumn]:
    if not (by_text := {str(name): name for name in source.columns}):
        raise ValueError(f"the points have no columns, and so no labels named {pattern!r}")
    names, columns = list(by_text), []
    for j in find_columns([pattern], names):
        cells = np.asarray(source.columns[by_text[names[j]]])
        columns.append(LabelColumn(names[j], cells, np.arange(len(cells)), is_typed=True))
    return columns


def to_label_columns(labels: Any) -> list[LabelColumn]:
    """Return the label columns. An array or a list has none, and is used unchanged."""
    if isinstance(labels, list) and labels and isinstance(labels[0], LabelColumn):
        return labels
    column = frames.read_label_column(labels)
    return [column] if column else []


def match_labels(
    labels: Any, columns: list[LabelColumn], point_keys: list[Key], n: int, options: InputOptions
) -> Labelings:
    if not columns:
        return Labelings({None: labels})
    match = match_rows(columns[0].keys, len(columns[0].cells), point_keys, n, options)
    by_name = {c.name: c.select_rows(match.rows).parse_labels(options) for c in columns}
    return Labelings(by_name, match)


@contextlib.contextmanager
def prefix_errors(context: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if not context:
            raise
        raise ValueError(f"{context}: {error}") from error
