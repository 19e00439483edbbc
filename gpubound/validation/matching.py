"""Matching labels to points: by id, or by position where no id contradicts it."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubound.validation.names import as_text, normalize_text
from gpubound.validation.options import InputOptions


@dataclass(frozen=True, eq=False)
class Key:
    """A column, or a pandas index, that may name the rows."""

    name: str  # empty if it has none
    values: Any

    @functools.cached_property
    def texts(self) -> list[str]:
        return [as_text(value).strip() for value in self.values.tolist()]

    @functools.cached_property
    def is_row_counter(self) -> bool:
        """Whether it is 0, 1, 2, ... or 1, 2, 3, ..."""
        if self.values.dtype.kind in "iu":
            return self.values[0] in (0, 1) and bool((np.diff(self.values) == 1).all())
        return any(all(v == str(k) for k, v in enumerate(self.texts, first)) for first in (0, 1))

    @functools.cached_property
    def is_index(self) -> bool:
        """Whether it is row numbers, in any order, as pandas and R add them."""
        if self.name.lower() not in ("", "index", "unnamed: 0"):
            return False
        texts = (as_text(value).strip() for value in self.values)  # lazy: the first usually decides
        return self.values.dtype.kind in "iu" or all(
            value.isdecimal() and value == str(int(value)) for value in texts
        )

    @property
    def is_ascending_index(self) -> bool:
        """Whether it is row numbers in their order, as after some rows were dropped."""
        return self.is_index and bool((np.diff(self.values.astype(np.int64)) > 0).all())

    @property
    def is_default(self) -> bool:
        """Whether it is a default index, which does not identify the rows."""
        return self.is_index and self.is_row_counter


@dataclass(frozen=True)
class Match:
    rows: list[int] | None = None  # of the labels, for each point; None if they are in order
    key: Key | None = None  # of the points, that decided it

    def format_description(self) -> str:
        if self.key is None:
            return "position"
        return f"id ({self.key.name})" if self.key.name else "id"


def match_rows(
    label_keys: list[Key], label_count: int, point_keys: list[Key], n: int, options: InputOptions
) -> Match:
    """Match ``label_count`` labels to ``n`` points, by the keys of each."""
    pair = None if options.in_order else _choose_key_pair(label_keys, point_keys)
    if pair and not any(key.is_default for key in pair):
        if label_count == n and all(key.is_row_counter for key in pair):
            return Match()
        return Match(_find_label_rows(*pair, options), pair[1])
    if pair and label_count > n and not pair[1].is_default:  # only the points lost rows
        return Match(_find_label_rows(*pair, options), pair[1])
    if label_count != n:
        raise ValueError(
            f"{label_count:,} labels, but there are {n:,} points; each point needs one label"
        )
    # Ids that merely count the rows agree with any order of the points.
    informative = [key for key in label_keys if not key.is_row_counter and not options.in_order]
    if pair and pair[0].texts != pair[1].texts and set(pair[0].texts) == set(pair[1].texts):
        by_number = (
            "name that column in both files" if options.is_command else "pass labels.loc[X.index]"
        )
        raise ValueError(
            "the labels and the points have the same row numbers in different orders, and one side "
            f"may have been renumbered; {by_number} to match them by number, or "
            f"{options.advise_on_labels('--in-order')} to take them in order"
        )
    # An array in Python has no ids, so it matches any Series, as in scikit-learn.
    has_default_index = bool(point_keys) and point_keys[0].is_default
    is_ordered_subset = has_default_index and all(key.is_ascending_index for key in informative)
    if informative and (options.is_command or (point_keys and not is_ordered_subset)):
        raise ValueError(
            f"the labels have ids, such as {informative[0].texts[0]!r}, that the points lack; "
            "give the points the same ids or, if the labels are in their order, "
            f"{options.advise_on_labels('--in-order')}"
        )
    return Match()


def overlaps_mostly(point_ids: Collection[str], label_ids: Iterable[str]) -> bool:
    """Return whether most point ids are label ids.

    Leading zeros are ignored here, so that their loss is reported later.
    """
    points, labels = (
        {normalize_text(x).lstrip("0") for x in ids} for ids in (point_ids, label_ids)
    )
    return 2 * len(points & labels) > len(points)


def _choose_key_pair(label_keys: list[Key], point_keys: list[Key]) -> tuple[Key, Key] | None:
    pairs = [(a, b) for a in label_keys for b in point_keys if b.is_index or not a.is_default]
    named = [pair for pair in pairs if not any(key.is_index for key in pair)]
    # An index that a program added is used only if one side has no ids of its own.
    candidates = (
        [(a, b) for a, b in named if a.name and normalize_text(a.name) == normalize_text(b.name)]
        or [(a, b) for a, b in named if overlaps_mostly(b.texts, a.texts)]
        or [(a, b) for a, b in named if not (a.is_row_counter or b.is_row_counter)]
        or [(a, b) for a, b in pairs if overlaps_mostly(b.texts, a.texts)]
    )
    return candidates[0] if candidates else None


def _find_label_rows(label_key: Key, point_key: Key, options: InputOptions) -> list[int] | None:
    label_ids, point_ids = label_key.texts, point_key.texts
    if label_ids == point_ids:
        return None
    normalize = str if set(point_ids) <= set(label_ids) else normalize_text
    for ids, side in ((label_ids, "labels"), (point_ids, "points")):
        text, frequency = Counter(map(normalize, ids)).most_common(1)[0]
        if frequency > 1:
            raise ValueError(f"id {text!r} is duplicated among the {side}")
    row_by_id = {normalize(text): row for row, text in enumerate(label_ids)}
    if missing := [text for text in point_ids if normalize(text) not in row_by_id]:
        advice = (
            f"; if they are in the order of the points, {options.advise_on_labels('--in-order')}"
        )
        raise ValueError(
            f"there is no label for {len(missing):,} of the ids, such as {missing[0]!r}; the "
            f"labels' ids start with {label_ids[0]!r}{advice * (len(row_by_id) == len(point_ids))}"
        )
    return [row_by_id[normalize(text)] for text in point_ids]
