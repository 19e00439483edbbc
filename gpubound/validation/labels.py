"""Encoding labels of any type as numbered clusters."""

import difflib
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubound.backends import convert_to_host
from gpubound.validation.names import normalize_text, quote_names

NOISE = -1
AUTO = "auto"  # for noise: -1 beside labels from 0 up, as DBSCAN gives


class NoSilhouetteError(ValueError):
    """The labels are valid, but have too few clusters or too many."""


@dataclass(frozen=True)
class Clusters:
    """Clusters numbered by ascending size, so that those of equal size are adjacent."""

    codes: np.ndarray  # NOISE for a point in none
    sizes: np.ndarray
    names: np.ndarray  # the caller's label for each
    weights: np.ndarray | None = None  # of the points
    noise_labels: np.ndarray | None = None  # the caller's, for the points that are noise

    @functools.cached_property
    def cluster_weights(self) -> np.ndarray:
        """The weight of each cluster."""
        if self.weights is None:
            return self.sizes.astype(np.float64)
        return np.bincount(self.codes[self.members], self.weights[self.members], len(self.sizes))

    @functools.cached_property
    def is_sorted(self) -> bool:
        """Whether the points are sorted by cluster, with no noise."""
        return bool(self.codes[0] != NOISE and (self.codes[:-1] <= self.codes[1:]).all())

    def select_points(self, points: np.ndarray) -> "Clusters":
        """Return the clusters of these points, in this order. They must include every member."""
        weights = None if self.weights is None else self.weights[points]
        return Clusters(self.codes[points], self.sizes, self.names, weights)

    def exclude_noise(self) -> tuple["Clusters", np.ndarray | None]:
        """Return the clusters without noise, and the retained indices or None for all."""
        if self.sizes.sum() == len(self.codes):
            return self, None
        return self.select_points(retained := np.flatnonzero(self.codes != NOISE)), retained

    def decode_labels(self, inverse: np.ndarray) -> np.ndarray:
        """Return the caller's labels, given new codes for the points that are not noise."""
        labels, is_noise = np.empty(len(self.codes), self.names.dtype), self.codes == NOISE
        labels[~is_noise] = self.names[inverse]
        if is_noise.any():
            labels[is_noise] = self.noise_labels
        return labels

    def sort_by_cluster(self) -> "Clusters":
        return self.select_points(self.members)

    @functools.cached_property
    def members(self) -> np.ndarray:
        """The indices of the points, sorted by cluster."""
        downcast = self.codes.astype(np.min_scalar_type(-len(self.sizes)))  # for a radix sort
        return np.argsort(downcast, kind="stable")[len(downcast) - self.sizes.sum() :]


@dataclass(frozen=True)
class Noise:
    """The labels of the points that are in no cluster."""

    labels: tuple[Any, ...]
    includes_missing: bool

    @classmethod
    def from_option(cls, noise: Any) -> "Noise":
        """Parse None, one label, or a collection, in which None stands for a missing label."""
        is_collection = isinstance(noise, list | tuple | set | frozenset | range | np.ndarray)
        values = list(noise) if is_collection else [] if noise is None else [noise]
        labels = [value for value in values if not is_missing_label(value)]
        return cls(tuple(labels), len(labels) < len(values))

    def includes_label(self, label: Any) -> bool:
        """Return whether ``label`` is noise. Files often give text, so -1 matches "-1"."""
        return any(label == x or _format_label(label) == _format_label(x) for x in self.labels)


def read_labels(
    labels: Any, n: int, noise: Any = None, *, allow_absent_noise: bool = False, counts: Any = None
) -> Clusters:
    """Validate and encode the labels of ``n`` points.

    ``noise`` is "auto" or a value for `Noise.from_option`. ``counts`` is a mask of the points to
    retain, or None for all.
    """
    if n < 3:
        raise ValueError(f"a silhouette needs at least three points, but there are {n}")
    names, inverse = encode_labels(labels, n)
    sizes = np.bincount(inverse if counts is None else inverse[counts], minlength=len(names))
    is_cluster = ~find_noise(names, inverse, noise, allow_absent_noise) & (sizes > 0)
    count, points = is_cluster.sum(), sizes[is_cluster].sum()
    excluded = "noise" if counts is None else "noise and weights of 0"
    qualifier = f", excluding {excluded}" if points < n else ""
    if count < 2:
        clusters = "only one cluster" if count else "no cluster"
        raise NoSilhouetteError(f"labels name {clusters}{qualifier}; a silhouette needs at least 2")
    if count == points:
        raise NoSilhouetteError(
            f"labels put each of the {points} points in a cluster of its own{qualifier}; "
            "a silhouette needs at least three points, and a cluster of two or more"
        )
    by_size = np.flatnonzero(is_cluster)[np.argsort(sizes[is_cluster], kind="stable")]
    codes = remap_codes(inverse, by_size, len(names))
    if counts is not None:
        codes = np.where(counts, codes, NOISE)
    noise_labels = None if points == n else names[inverse[codes == NOISE]]
    return Clusters(codes, sizes[by_size], names[by_size], None, noise_labels)


def remap_codes(inverse: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """Return the index in ``order`` of each code below ``count``, or NOISE if it is absent."""
    indices = np.full(count, NOISE)
    indices[order] = np.arange(len(order))
    return np.asarray(indices[inverse])


def read_label_vector(labels: Any, n: int) -> np.ndarray:
    if np.ma.isMaskedArray(labels):
        labels = labels.tolist()  # masked labels become None
    is_sequence = isinstance(labels, list | tuple)
    if is_sequence and any(isinstance(value, str | bytes | tuple) for value in labels):
        values = np.fromiter(labels, object)  # or NaN would become "nan", and tuples rows
    else:
        values = convert_to_host(labels)
    if values.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"labels must hold one label for each of the {n} points, "
            f"but their shape is {values.shape}"
        )
    return values.reshape(n)


def encode_labels(labels: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct labels, missing ones included, and each point's index into them."""
    values = read_label_vector(labels, n)
    if values.dtype.kind in "OT":  # mixed types cannot be sorted
        items = values.tolist()
        indices = {label: k for k, label in enumerate(dict.fromkeys(items))}
        codes = np.fromiter(map(indices.__getitem__, items), np.intp, n)
        return np.fromiter(indices, object), codes
    return np.unique(values, return_inverse=True)


def mark_unlabeled_rows(labels: Any, n: int) -> np.ndarray:
    names, inverse = encode_labels(labels, n)
    return np.asarray(_mark_missing(names)[inverse])


def validate_no_missing(names: np.ndarray, inverse: np.ndarray, advice: str = "") -> None:
    if (missing := _mark_missing(names)).any():
        rows = np.flatnonzero(missing[inverse])
        raise ValueError(
            f"labels are missing (None or NaN) for {len(rows)} of the points, first in row "
            f"{rows[0]}; drop those points or give them a label{advice}"
        )


def is_missing_label(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value
        return True


def _mark_missing(names: np.ndarray) -> np.ndarray:
    if names.dtype.kind in "OT":
        return np.array([is_missing_label(name) for name in names])
    return np.asarray(names != names)


def find_noise(names: np.ndarray, codes: np.ndarray, option: Any, allow_absent: bool) -> np.ndarray:
    """Return `mark_noise`, after raising for missing labels that ``option`` does not include."""
    if not Noise.from_option(option).includes_missing:
        validate_no_missing(
            names, codes, ", or pass missing='drop' or noise=np.nan to exclude them"
        )
    return mark_noise(names, option, allow_absent)


def mark_noise(names: np.ndarray, option: Any, allow_absent: bool) -> np.ndarray:
    """Return, for each distinct label, whether it is noise or missing."""
    is_noise = _mark_missing(names)
    if isinstance(option, tuple) and any(isinstance(name, tuple) for name in names[:2].tolist()):
        option = option if all(isinstance(value, tuple) for value in option) else [option]
    is_auto = isinstance(option, str) and option == AUTO
    noise = Noise.from_option(_infer_noise_label(names[~is_noise]) if is_auto else option)
    if not noise.labels:
        return is_noise
    present = names[~is_noise].tolist()
    for label in noise.labels:
        if isinstance(label, bool) and not all(isinstance(value, bool) for value in present):
            raise ValueError(f"noise must be a label, such as -1, or several, not {option!r}")
        clusters = [name for name in present if not noise.includes_label(name)]
        _validate_noise_label(label, clusters, present, allow_absent)
    is_noise[~is_noise] = list(map(noise.includes_label, present))
    return is_noise


def _validate_noise_label(
    label: Any, clusters: list[Any], present: list[Any], allow_absent: bool
) -> None:
    """Raise if ``label`` looks mistyped. A number may be absent: not every result has a -1."""
    text = _format_label(label)
    if text.removeprefix("-").isdecimal():
        return
    by_text = {normalize_text(value): value for value in clusters}
    similar = [by_text[normalize_text(text)]] if normalize_text(text) in by_text else []
    if not similar and text not in map(_format_label, present):
        matches = difflib.get_close_matches(normalize_text(text), by_text, 1, 0.8)
        similar = [by_text[match] for match in matches]
        if not (similar or allow_absent):
            known = quote_names(present)
            raise ValueError(f"no point has the noise label {label!r}; the labels are {known}")
    if similar:
        raise ValueError(
            f"the noise label is {label!r}, but some points are labelled {similar[0]!r}; name "
            "that as noise if they are"
        )


def _format_label(label: Any) -> str:
    return str(label).removesuffix(".0")


def _infer_noise_label(names: np.ndarray) -> Any:
    by_text = {_format_label(name): name for name in names.tolist()}
    others = by_text.keys() - {"-1"}
    negative = sorted(text for text in others if text[:1] == "-" and text[1:].isdecimal())
    if negative and "-1" in by_text and all(text.removeprefix("-").isdecimal() for text in others):
        candidates = ["-1", *negative]
        raise ValueError(
            f"the labels {' and '.join(candidates)} may be noise or clusters; name the noise, as "
            f"in noise=[{', '.join(candidates)}], or pass noise=None to score them as clusters"
        )
    is_noise = all(map(str.isdecimal, others)) and others != {"1"}  # -1 and 1 are two classes
    return by_text.get("-1") if is_noise else None
