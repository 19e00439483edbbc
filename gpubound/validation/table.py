"""Selecting the features and the id columns of a table, from a file or a frame."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from gpubound.validation import matrices
from gpubound.validation.cell_checks import (
    validate_cells,
    validate_no_summary_row,
    validate_spelling,
)
from gpubound.validation.cells import Cells
from gpubound.validation.column_roles import (
    Exclusion,
    infer_numeric_role,
    infer_text_role,
    is_id_name,
)
from gpubound.validation.column_types import (
    MAX_CATEGORY_COUNT,
    Categories,
    encode_categories,
    infer_type,
    is_integral,
    parse_numbers,
    sample_cells,
)
from gpubound.validation.matching import Key
from gpubound.validation.names import find_columns, make_unique_names, normalize_text
from gpubound.validation.numbers import infer_column_decimal_mark, list_currencies
from gpubound.validation.options import InputOptions
from gpubound.validation.vectors import is_embedding, read_vectors

_UNUSED_CATEGORIES = "categories; gower would use it"


class Table:
    """Each column ends in exactly one of ``excluded``, ``numeric``, ``categories`` and ``vectors``.

    ``roles`` has the columns that the caller gave as labels, weights and so on.
    """

    def __init__(
        self,
        cells: Cells,
        index: Key | None,
        roles: dict[int, Exclusion],
        options: InputOptions,
        metric: str | None,
    ) -> None:
        self.cells, self._index, self._options, self._metric = cells, index, options, metric
        self.header = cells.header or [""] * len(cells.columns)
        self.names = names = make_unique_names(self.header)
        self._categorical = set(find_columns(options.categorical, names))
        order = find_columns((*options.columns, *options.keep), names)
        self._selected = set(order) | (set() if options.columns else self._categorical)
        self._order = order if options.columns else range(len(names))
        self.excluded = dict.fromkeys(find_columns(options.ignore, names), Exclusion("ignored"))
        self.excluded |= roles
        self.numeric: dict[int, np.ndarray] = {}
        self.categories: dict[int, Categories] = {}
        self.vectors: list[int] = []
        for j in range(len(names)):
            if j not in self.excluded and (exclusion := self._read_column(j)):
                self.excluded[j] = exclusion
        self.is_matrix = (
            not self.vectors and metric in (None, "precomputed") and self._find_matrix()
        )
        if options.infers_roles and not self.is_matrix:
            self._infer_roles()
        if self.vectors:
            self._select_vectors()

    @property
    def features(self) -> list[int]:
        if self.is_matrix:
            return list(self.numeric)  # in the order of the rows
        return self.vectors or [j for j in self._order if j in self.numeric or j in self.categories]

    @property
    def feature_names(self) -> list[str]:
        return [self.names[j] for j in self.features]

    @property
    def exclusion_reasons(self) -> dict[str, str]:
        return {self.names[j]: self.excluded[j].reason for j in sorted(self.excluded)}

    @functools.cached_property
    def keys(self) -> list[Key]:
        """The columns that may identify the rows, the likeliest first. Ids may be repeated."""
        keys = [] if self._index is None else [self._index]
        for reason in ("id", "text", "ignored", "not in --columns", "row number"):
            for j in sorted(
                j for j, exclusion in self.excluded.items() if exclusion.reason == reason
            ):
                column, min_fraction = self.cells.columns[j], 0.5 if reason == "id" else 0.9
                is_name = isinstance(column[0], str) or (
                    column.dtype.kind in "iuf" and is_integral(column)
                )
                if is_name and len(set(map(str, column.tolist()))) > min_fraction * len(column):
                    keys.append(Key(self.header[j], column))
        if self.is_matrix and self.cells.header and all(key.is_default for key in keys):
            keys.append(Key("", np.array(self.feature_names, object)))
        return keys if self._index else sorted(keys, key=lambda k: (k.is_index, k.is_row_counter))

    def list_join_keys(self, label_keys: Sequence[Key]) -> list[Key]:
        """Return `keys`, and any integer column that has the name of one of ``label_keys``."""
        names = {normalize_text(key.name) for key in label_keys if key.name}
        return self.keys + [
            Key(self.header[j], values)
            for j, values in self.numeric.items()
            if names and normalize_text(self.header[j]) in names and is_integral(values)
        ]

    def exclude_join_key(self, key: Key) -> None:
        """Give the role of id to the column that matched the labels to the rows."""
        for j, name in enumerate(self.header):
            is_undecided = j not in self.excluded or self.excluded[j].evidence
            if name and name == key.name and is_undecided and j not in self._selected:
                self._exclude(j, Exclusion("id"))

    def validate_exclusions(self) -> None:
        """Raise for an ambiguous column, or for an inferred role that the result cannot list."""
        for j, exclusion in sorted(self.excluded.items()):
            if exclusion.is_ambiguous or (exclusion.evidence and not self._options.lists_columns):
                advice = self._options.advise_on_column(self.names[j])
                raise ValueError(f"column {self.names[j]!r} {exclusion.evidence}; {advice}")

    def build_features(self, array: np.ndarray | None) -> np.ndarray:
        """Return the points. ``array`` is all the cells as one array, if that exists."""
        self.validate_exclusions()
        cells, features = self.cells, self.features
        if self.vectors:
            return read_vectors(cells.columns[features[0]], cells.rows, self.names[features[0]])
        if not features:
            reasons = ", ".join(f"{k!r} ({v})" for k, v in self.exclusion_reasons.items())
            raise ValueError(f"no column of numbers remains; excluded: {reasons}")
        columns = {j: encoded.codes for j, encoded in self.categories.items()} | self.numeric
        if array is None or self.categories or features != list(range(array.shape[1])):
            allows_missing = self._metric in ("nan_euclidean", "gower") or self.is_matrix
            for j in self.numeric if allows_missing else features:
                validate_cells(cells, j, self.names[j], columns[j], self._options, allows_missing)
            is_float32 = all(column.dtype.char in "ef" for column in columns.values())
            array = np.array([columns[j] for j in features], "f4" if is_float32 else "f8").T
        if self.numeric and not self.is_matrix and self._options.infers_roles:
            is_numeric = [j in self.numeric for j in features] if self.categories else slice(None)
            validate_no_summary_row(array[:, is_numeric], cells)
        return array

    def _exclude(self, j: int, exclusion: Exclusion | None) -> None:
        if exclusion:
            self.excluded[j] = exclusion
            self.numeric.pop(j, None)
            self.categories.pop(j, None)

    def _read_column(self, j: int) -> Exclusion | None:
        """Convert the column, or return why the metric cannot use its type."""
        cells, column, name = self.cells, self.cells.columns[j], self.names[j]
        is_selected = j in self._selected
        if self._options.columns and not is_selected:
            return Exclusion("not in --columns")
        infers_role = self._options.infers_roles and not is_selected
        is_leading = not self.numeric and j < len(self.names) - 1
        if cells.header and not self.header[j] and is_leading and infers_role:
            return Exclusion("id")  # row names, as pandas and R write them
        decimal = cells.decimal
        if column.dtype.kind == "O" and not self._options.decimal:
            decimal = infer_column_decimal_mark(sample_cells(column), name, decimal, cells.is_typed)
        kind, takes_categories = infer_type(column, decimal), self._metric in ("gower", "hamming")
        is_categorical = j in cells.declared or j in self._categorical or kind in ("text", "mixed")
        is_selected |= len(self.names) == 1 and column.dtype.kind != "O"
        if kind == "vector":
            self.vectors.append(j)
        elif takes_categories and (is_categorical or (kind == "padded" and is_selected)):
            if isinstance(categories := self._encode_categories(j), Exclusion):
                return categories
            self.categories[j] = categories
        elif kind == "numeric" and j in cells.declared and infers_role:
            return Exclusion(_UNUSED_CATEGORIES, "holds numbers, but has a categorical type")
        elif kind == "numeric" or is_selected or (kind == "padded" and not infers_role):
            self.numeric[j] = parse_numbers(column, decimal)
        elif kind != "empty" and is_id_name(name):
            return Exclusion("id")
        elif kind == "quantity":
            raise ValueError(
                f"column {name!r} holds numbers with text or a unit, such as "
                f"{str(sample_cells(column)[0])[:40]!r}; convert them to numbers, or "
                f"{self._options.advise_exclusion(name)}"
            )
        elif kind == "padded":
            is_distinct = len(set(column.tolist())) >= 0.9 * len(column)
            return Exclusion("id", "" if is_distinct else "has leading zeros, as codes do")
        elif kind == "mixed":
            return Exclusion(_UNUSED_CATEGORIES, "holds both numbers and words")
        elif kind == "text" and isinstance(self._encode_categories(j), Categories):
            return Exclusion(_UNUSED_CATEGORIES)
        else:
            return Exclusion("empty" if kind == "empty" else "text")
        return None

    def _encode_categories(self, j: int) -> Categories | Exclusion:
        """Return the categories, unless so many values are distinct that they are names."""
        cells, is_declared = self.cells, j in self.cells.declared
        order = cells.declared.get(j, ()) if self._metric == "gower" else ()
        categories = encode_categories(cells.columns[j], cells.is_typed, order, bool(order))
        if categories is None or not (count := np.count_nonzero(~np.isnan(categories.codes))):
            return Exclusion("empty" if categories else "text")
        max_levels = min(0.9 * count, count if is_declared else max(MAX_CATEGORY_COUNT, count / 2))
        is_short = len(cells.rows) < 10
        if len(categories.levels) <= max_levels or j in self._selected or order:
            return categories
        if is_short and is_declared:
            return categories
        return Exclusion("text", "has too few rows to tell categories from names" * is_short)

    def _find_matrix(self) -> bool:
        """If the table is a dissimilarity matrix, retain only its columns, in row order."""
        excluded = {j: exclusion.reason for j, exclusion in self.excluded.items()}
        order = matrices.find_matrix_columns(self.cells, self.numeric, excluded, self._index)
        if order:
            columns = {j: self.numeric.get(j, np.full(len(order), np.nan)) for j in order}
            self.excluded |= {j: Exclusion("id") for j in self.numeric.keys() - columns.keys()}
            self.excluded = {
                j: exclusion for j, exclusion in self.excluded.items() if j not in columns
            }
            self.numeric = columns
        return bool(order)

    def _infer_roles(self) -> None:
        if not self._selected:
            indices = (j for j in range(len(self.names)) if j in self.numeric or self._is_name(j))
            first = {self.names[j]: self.cells.columns[j] for j in itertools.islice(indices, 8)}
            if self._index and isinstance(self._index.values[0], tuple):
                levels = enumerate(zip(*self._index.values, strict=True))
                first = {f"index level {k}": np.array(v, object) for k, v in levels} | first
            matrices.validate_not_pairs(first, self._options)
        for j in sorted(self.categories.keys() - self._selected):
            self._exclude(j, infer_text_role(self.header[j], len(self.categories[j].levels)))
            if j in self.categories and j not in self.cells.declared:
                validate_spelling(self.names[j], list(self.categories[j].levels), self._options)
        for j in sorted(self.numeric.keys() - self._selected):
            if list_currencies(self.cells.columns[j][:8].tolist()):
                continue
            is_first = j == next(iter(self.numeric))
            following = list(self.numeric.values())[1:] if is_first else None
            has_others = len(self.numeric) > 1 or self.categories or self.vectors
            if has_others or is_id_name(self.header[j]):
                role = infer_numeric_role(self.header[j], self.numeric[j], self.header, following)
                self._exclude(j, role)

    def _is_name(self, j: int) -> bool:
        reason = self.excluded[j].reason if j in self.excluded else "text"
        return reason in ("text", _UNUSED_CATEGORIES) or is_id_name(self.header[j])

    def _select_vectors(self) -> None:
        """A column of vectors is all the features."""
        (first, *others), name = self.vectors, self.names[self.vectors[0]]
        scalars = self.numeric.keys() | self.categories.keys()
        if conflicts := sorted({*others, *(self._selected & scalars)}):
            raise ValueError(
                f"column {name!r} holds vectors, which must be all the features, so it cannot go "
                f"with {', '.join(repr(self.names[j]) for j in conflicts)}; "
                f"{self._options.advise_exclusion(name)}, or exclude the others"
            )
        if (
            self.numeric
            and first not in self._selected
            and not is_embedding(self.cells.columns[first])
        ):
            raise ValueError(
                f"column {name!r} holds short vectors, which may or may not be all the features; "
                f"{self._options.advise_on_column(name)}"
            )
        for j in [*scalars, *(j for j, exclusion in self.excluded.items() if exclusion.evidence)]:
            self._exclude(j, Exclusion("text" if j in self.categories else "ignored"))
