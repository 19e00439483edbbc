"""Separator detection."""

import csv
import re

from gpubound.cli.files.text.rows import DEFINITE_COMMENT_PREFIX
from gpubound.validation.numbers import is_number
from gpubound.validation.vectors import holds_vectors

NO_SEPARATOR = "\x1f"
_CANDIDATES = "\t;|, "  # in order of precedence
_COMMENT = rf"(?:{DEFINITE_COMMENT_PREFIX.pattern}|[#%](?=[^\d\n]*$)).*"
# Comments, quoted cells and vectors contain no separators.
_MASKED = re.compile(rf'(?m)^({_COMMENT})|(?<![^\s,;|])"(?:[^"]++|"")*+(?:"|\Z)|\[[^\[\]\n]*+\]')


def detect_separator(data: bytes, skip_rows: int = 0, decimal: str | None = None) -> str:
    """Sniff the separator, and raise if another one would give different numbers."""
    text = data[: 1 << 20].decode(errors="ignore").split("\n", skip_rows)[-1]
    masked = _MASKED.sub(lambda match: "" if match[1] else "0", text)
    lines = [line.strip(" ") for line in masked.split("\n") if line.strip(_CANDIDATES).strip()][
        :200
    ]
    lines = lines[len(lines) // 2 : -1] or lines[-1:]  # without titles, header and footer
    # A decimal comma can also be the separator only if the numbers are quoted.
    punctuation = "\t;|" if decimal == "," and not re.search(r'\d,\d+\W*"', text) else "\t;|,"
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_CANDIDATES)
    # Each candidate occurs once per sampled line, because the sniffer rejects ragged rows.
    sample = ("0".join(["", *_list_candidates(line, punctuation), ""]) for line in lines)
    try:
        separator = sniffer.sniff("\n".join(sample), _CANDIDATES).delimiter
    except csv.Error:
        return NO_SEPARATOR
    if all(any(map(_contains_unsplit_number, line.split(separator))) for line in lines):
        raise ValueError("the rows can be split into cells in more than one way; pass --separator")
    return separator


def _list_candidates(line: str, punctuation: str) -> list[str]:
    """Spaces also occur in names and dates, so they rank last unless they separate numbers."""
    present = [char for char in punctuation if char in line]
    first, *rest = line.split()[:20]
    is_spaced = all(map(is_number, rest)) and (is_number(first) or len(rest) > 1)
    if rest and present == [","] and is_spaced and ", " not in line:
        return [] if is_number(line) else [" "]
    numeric = [char for char in present if any(map(is_number, line.split(char)))]
    return numeric or present + [" "] * bool(rest)


def _contains_unsplit_number(cell: str) -> bool:
    parts, words = re.split(r"[\t;|]", cell.strip()), cell.split()
    if not is_number(cell) and any(
        "." in part and is_number(part) for part in cell.split(",")[:-1]
    ):
        return not holds_vectors([cell])
    is_spaced = len(words) > 1 and all(map(is_number, words)) and not is_number(cell)
    return is_spaced or (len(parts) > 1 and any(map(is_number, parts)))
