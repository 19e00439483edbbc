"""Parsing columns whose cells are vectors, as embeddings are often saved."""

import re
from collections import Counter
from typing import Any

import numpy as np

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# As Python, NumPy, Torch, JSON, R and SQL print them.
_OPENING, _CLOSING = r"(?:[A-Za-z_.]{1,20})?[\[({]+", r"[\])}]+(?:, \w+=[^\]]*\))?"
_BRACKETED = re.compile(rf"{_OPENING}\s*(?P<inside>[^\[\](){{}}]*?){_CLOSING}")
_BARE = re.compile(rf"{_NUMBER}(?:(?:[,;|]\s*|\s+){_NUMBER}){{2,}}")
_SPARSE = re.compile(r"\((\d+),\s*\[([^\]]*)\],\s*\[([^\]]*)\]\)")  # as Spark prints one
_SCALAR_TYPE = re.compile(r"np\.\w+\(([^()]*)\)")
_SEPARATORS = str.maketrans(",;|", "   ")


def holds_vectors(cells: list[Any]) -> bool:
    """Return whether most cells are vectors of one length, unlike lists of tags or tokens."""
    sample = cells[:: -(-len(cells) // 16)]
    if any(
        isinstance(cell, str)
        and "..." in cell
        and _parse_vector(cell.replace("...", "0")) is not None
        for cell in sample
    ):
        return True  # they were truncated when printed, which `read_vectors` reports
    vectors = [
        vector for cell in sample if (vector := _parse_vector(cell)) is not None and len(vector)
    ]
    if 2 * len(vectors) <= len(sample):
        return False
    has_common_length = 2 * max(Counter(map(len, vectors)).values()) > len(vectors)
    return has_common_length or any((vector % 1).any() for vector in vectors)


def is_embedding(column: np.ndarray) -> bool:
    """Return whether the vectors are too long to be one feature among others, such as a colour."""
    vectors = [vector for cell in column[:16] if (vector := _parse_vector(cell)) is not None]
    has_fractions = any((vector % 1).any() for vector in vectors)
    return not vectors or len(vectors[0]) >= (3 if has_fractions else 16)


def read_vectors(column: np.ndarray, rows: np.ndarray, name: str) -> np.ndarray:
    vectors = list(map(_parse_vector, column.tolist()))
    lengths = [0 if vector is None else len(vector) for vector in vectors]
    common_length = Counter(lengths).most_common(1)[0][0]
    for row, cell, length in zip(rows, column, lengths, strict=True):
        if length and length == common_length:
            continue
        if isinstance(cell, str) and "..." in cell:
            cause = "was truncated with '...' when it was saved; save the complete vectors"
        elif length:
            cause = f"has {length:,} values, but most of its vectors have {common_length:,}"
        else:
            cause = "holds no vector of numbers; fix the cell, or delete the row"
        raise ValueError(f"row {row}, column {name!r} {cause}")
    return np.stack([vector for vector in vectors if vector is not None])


def _parse_vector(cell: Any) -> np.ndarray | None:
    try:
        vector = _parse_text(cell.strip()) if isinstance(cell, str) else np.asarray(cell)
    except (ValueError, IndexError, TypeError):
        return None
    if vector is None or not vector.ndim or vector.dtype.kind not in "biuf":
        return None
    return vector.ravel() if vector.size == max(vector.shape) else None


def _parse_text(text: str) -> np.ndarray | None:
    if "np." in text:
        text = _SCALAR_TYPE.sub(r"\1", text)
    if (sparse := _SPARSE.fullmatch(text)) and int(sparse[1]) <= 2**20:
        vector = np.zeros(int(sparse[1]))
        vector[_parse_values(sparse[2]).astype(np.int64)] = _parse_values(sparse[3])
        return vector
    is_interval = text[:1] + text[-1:] in ("(]", "[)")
    if not is_interval and (bracketed := _BRACKETED.fullmatch(text)):
        values = _parse_values(bracketed["inside"])
        # In round brackets, "(5)" is a negative amount and "(1,234.5)" may be one too.
        is_amount = text[0] == "(" and (len(values) < 2 or " " not in text)
        return None if is_amount and len(values) < 3 else values
    # Without brackets, "1,234,567.5" is one number, and "555 123 4567" is a phone number.
    return _parse_values(text) if text.count(".") > 1 and _BARE.fullmatch(text) else None


def _parse_values(text: str) -> np.ndarray:
    return np.array(text.translate(_SEPARATORS).split(), np.float64)
