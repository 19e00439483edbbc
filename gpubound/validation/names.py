"""Normalizing and looking up the column names of a table."""

import fnmatch
import re
from collections.abc import Sequence
from typing import Any


def normalize_text(name: Any) -> str:
    return " ".join(str(name).casefold().split())


def as_text(name: Any) -> str:
    """Convert to text. An id that was stored as 7.0 becomes "7"."""
    return str(int(name) if isinstance(name, float) and name.is_integer() else name)


def quote_names(names: Sequence[Any], max_count: int = 30) -> str:
    return ", ".join(map(repr, names[:max_count])) + ", ..." * (len(names) > max_count)


def make_unique_names(header: list[str]) -> list[str]:
    """Return unique names. An empty or duplicate name gets its column's position."""
    names: dict[str, None] = {}
    for position, name in enumerate(header, start=1):
        name = name or f"column {position}"
        while name in names:
            name = f"{name} (column {position})"
        names[name] = None
    return list(names)


def split_names(requested: Sequence[str], names: list[str]) -> tuple[str, ...]:
    """Split the names at commas, except where a column has the entire name."""
    normalized = set(map(normalize_text, names))
    parts = (
        [text] if normalize_text(text) in normalized else text.split(",") for text in requested
    )
    return tuple(name.strip() for part in parts for name in part)


def find_columns(requested: Sequence[str], names: list[str]) -> list[int]:
    """Return the distinct indices of the columns that match these names or wildcards."""
    return list(dict.fromkeys(j for name in requested for j in _find_column(name, names)))


def _find_column(name: str, names: list[str]) -> list[int]:
    if names.count(name) == 1:
        return [names.index(name)]
    pattern, normalized = normalize_text(name), list(map(normalize_text, names))
    matches = [j for j, text in enumerate(normalized) if text == pattern] or [
        j for j, text in enumerate(names) if text == f"column {name}"
    ]
    if len(matches) == 1:
        return matches
    if matches:
        quantifier = "more than one"
    elif matches := [j for j, text in enumerate(normalized) if fnmatch.fnmatchcase(text, pattern)]:
        return matches
    else:
        quantifier = "no file or" if re.search(r"\.[a-z]{3,}", name) else "no"
    raise ValueError(f"there is {quantifier} column {name!r}; the columns are {quote_names(names)}")
