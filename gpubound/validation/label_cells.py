"""Normalizing the labels in a table's cells, and detecting typos among them."""

import difflib
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpubound.validation.labels import Noise, is_missing_label
from gpubound.validation.matching import Key
from gpubound.validation.names import normalize_text
from gpubound.validation.numbers import is_missing
from gpubound.validation.options import InputOptions

MISSING_MARKER = re.compile(r"|NA|<NA>|(?i:n/a|nan|null|-?inf)|#(N/A|[A-Z/0]+[!?])")
_INTEGER = re.compile(r"(-?(?:0|[1-9]\d{0,17}))(?:[.,]0+)?")
_FROM_NUMPY = re.compile(r"-?\d\.\d{18}e\+\d\d")  # as savetxt writes any number
_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"))


@dataclass(frozen=True)
class LabelColumn:
    """Labels from a table, a file or a Series, before they are matched to the points."""

    name: str | None
    cells: np.ndarray
    rows: np.ndarray  # the number by which an error names each cell
    is_typed: bool  # whether the format tells numbers, text and missing values apart
    keys: list[Key] = field(default_factory=list)

    def select_rows(self, indices: list[int] | None) -> "LabelColumn":
        if indices is None:
            return self
        return replace(self, cells=self.cells[indices], rows=self.rows[indices])

    def parse_labels(self, options: InputOptions) -> np.ndarray:
        """Return the labels, as integers if all the text is. A missing label is None or NaN."""
        noise = Noise.from_option(options.noise)
        if (kind := self.cells.dtype.kind) not in "OU":
            if kind != "f" or not options.is_command:
                return self.cells
            if np.isfinite(self.cells).all():
                return self.cells if (self.cells % 1).any() else self.cells.astype(np.int64)
        cells = self.cells.tolist()
        if isinstance(cells[0], np.ndarray | list):
            raise self._make_error(cells[0], "holds a list, but a label must be a single value")
        counts = Counter(cells)
        labels = {cell: self._normalize_cell(cell, options) for cell in counts}
        if None in labels.values() and not (noise.includes_missing or options.drops_missing):
            cell = next(cell for cell, label in labels.items() if label is None)
            if options.is_command:  # the Python API reports missing labels later
                raise self._make_error(cell, _describe_missing_label(cell, options))
        elif not options.literal_labels:
            self._validate_spelling(counts, labels, noise, options)
        texts = [label for label in labels.values() if label is not None]
        if not self.is_typed and all(map(_INTEGER.fullmatch, texts)):
            integers = {c: text and int(re.split("[.,]", text)[0]) for c, text in labels.items()}
            return np.array([integers[cell] for cell in cells])
        return np.fromiter(map(labels.__getitem__, cells), object, len(cells))

    def _normalize_cell(self, cell: Any, options: InputOptions) -> Any:
        if not isinstance(cell, str):
            return None if is_missing_label(cell) else cell if self.is_typed else str(cell)
        text = unicodedata.normalize("NFC", cell).translate(_INVISIBLE).strip()
        text = text.replace("\N{NO-BREAK SPACE}", " ")
        if self.is_typed:
            return text or None
        if MISSING_MARKER.fullmatch(text) and not (text and options.literal_labels):
            return None
        text = text.replace("\N{MINUS SIGN}", "-")
        return str(float(text)) if _FROM_NUMPY.fullmatch(text) else text

    def _validate_spelling(
        self, counts: Counter[Any], labels: dict[Any, Any], noise: Noise, options: InputOptions
    ) -> None:
        """Raise for a label that looks mistyped, as it would become a small cluster of its own."""
        sizes = Counter[Any]()
        for cell, label in labels.items():
            if label is not None and not noise.includes_label(label):
                sizes[label] += counts[cell]
        if typo := _find_case_variant(sizes) or _find_typo(sizes):
            label, cause = typo[0], f"where other rows hold {typo[1]!r}; fix it"
        elif (label := _find_stray_word(sizes)) is not None:
            cause = "unlike the rest; fix it, name it as noise"
        else:
            return
        advice = f"or, if it is a label of its own, {options.advise_on_labels('--literal-labels')}"
        cell = next(cell for cell, value in labels.items() if value == label)
        raise self._make_error(cell, f"holds {label!r}, {cause} {advice}")

    def _make_error(self, cell: Any, cause: str) -> ValueError:
        # Identity finds None and NaN, which is not equal to itself.
        matches = [c is cell or (isinstance(c, str) and c == cell) for c in self.cells.tolist()]
        row = self.rows[matches.index(True)]
        location = " of the labels" if self.name is None else f", column {self.name!r}"
        return ValueError(f"row {row}{location} {cause}")


def _find_case_variant(sizes: Counter[Any]) -> tuple[str, str] | None:
    """Return a label, and a more frequent one that differs only in case or spacing."""
    most_frequent: dict[str, str] = {}
    for label, size in sizes.most_common():
        if isinstance(label, str):
            key = normalize_text(unicodedata.normalize("NFKC", label))
            variant = most_frequent.setdefault(key, label)
            if variant != label and (len(label) > 2 or size == 1):  # "Aa" is not "AA"
                return label, variant
    return None


def _find_stray_word(sizes: Counter[Any]) -> str | None:
    """Return a rare word or a missing-value marker among integers, or a rare symbol like "?"."""
    words = [x for x in sizes if isinstance(x, str) and not any(map(str.isdigit, x))]
    are_numbers = all(_INTEGER.fullmatch(str(label)) for label in sizes.keys() - set(words))
    are_numbers &= len(words) <= 2 <= len(sizes) - len(words)
    for word in words:
        is_rare, is_marker = sizes[word] <= max(1, sizes.total() / 50), is_missing(word)
        if (are_numbers and (is_marker or is_rare)) or (is_marker and is_rare and word in "?--."):
            return word
    return None


def _find_typo(sizes: Counter[Any]) -> tuple[str, str] | None:
    """Return a label that only one point has, and a similar label that is frequent."""
    texts = {label: size for label, size in sizes.items() if isinstance(label, str)}
    common = {_strip_markup(label): label for label, size in texts.items() if size >= 5}
    singletons = [label for label, size in texts.items() if size == 1]
    for label in singletons if len(singletons) * len(common) <= 10**4 else ():
        letters = _strip_markup(label)
        if letters in common and letters:
            return label, common[letters]
        if len(letters) > 4 and (similar := difflib.get_close_matches(letters, common, 1, 0.8)):
            if re.sub(r"\D", "", similar[0]) != re.sub(r"\D", "", letters):
                continue  # CD4 is not CD8
            return label, common[similar[0]]
    return None


def _strip_markup(label: str) -> str:
    """Remove markup, punctuation and ANSI colour codes, but not signs."""
    return re.sub(r"\x1b\[[\d;]*m|<[^>]*>|&nbsp;|[^\w+-]|_", "", label.casefold())


def _describe_missing_label(cell: Any, options: InputOptions) -> str:
    advice = (
        "give the point a label, or exclude it with --missing drop (or, if this column holds the "
        "clusters to score, with --noise NA)"
    )
    if not (isinstance(cell, str) and cell.strip()):
        return f"is empty; {advice}"
    literal_advice = f"If it is a label, {options.advise_on_labels('--literal-labels')}"
    return f"holds {cell!r}, which marks a missing label; {advice}. {literal_advice}"
