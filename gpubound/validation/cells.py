"""The contents of a file or frame, before any column has a role."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Cells:
    """A column is a 1-D array of booleans, numbers or times, or else of objects.

    An object is text, a number, a vector, or None for an empty cell.
    """

    columns: list[np.ndarray]
    header: list[str] | None  # with "" for a column that has no name
    rows: np.ndarray  # the number by which an error names each row
    decimal: str | None = "."  # the mark of numbers that are still text; None if no cell tells
    is_typed: bool = False  # whether the format marks missing values, so that "NA" is only text
    # The columns that are typed as categories, each with their order if they have one.
    declared: dict[int, list[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class AnnotatedArray:
    """An array whose rows may have ids, and columns of labels beside them, as in AnnData."""

    values: Any
    ids: Any = None
    columns: Any = field(default_factory=dict)  # a mapping or a frame
    embedding: str | None = None
