"""The labelings that enter a sweep: passed or generated, without those that cannot be ranked."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpubound.api.call import Call, MetricChoice, Options, open_call
from gpubound.api.clusterers import choose_method, make_clusterings, read_counts
from gpubound.api.reports import get_truth_source
from gpubound.reductions import bounds as bound
from gpubound.results.formatting import pluralize
from gpubound.validation import frames
from gpubound.validation.labels import Clusters, NoSilhouetteError, read_labels
from gpubound.validation.options import InputOptions

_MAX_LISTED_INVALID_COUNTS = 10  # more at one end of k share one entry of `skipped`


@dataclass(frozen=True)
class SweepRequest:
    """The arguments of `sweep` that determine its labelings."""

    labelings: Any
    k: Any
    method: str | None
    min_cluster_size: int | None
    random_state: Any
    noise: Any
    truth: Any = None
    ids: Any = None


@dataclass
class Candidates:
    call: Call
    min_cluster_size: int | None
    clusterings: dict[Any, Clusters] = field(default_factory=dict)
    skipped: dict[Any, str] = field(default_factory=dict)
    method: str | None = None

    def add_labelings(self, labelings: dict[Any, Any], noise: Any) -> None:
        n = self.call.count_points()
        clusterings = [
            self._add_labeling(name, labels, noise) for name, labels in labelings.items()
        ]
        if clusterings and all(clusters and clusters.sizes.sum() == n for clusters in clusterings):
            # This raises ValueError for a noise label that no labeling contains.
            read_labels(next(iter(labelings.values())), n, noise)

    def generate_labelings(self, k: Any, method: Any, random_state: Any) -> None:
        n, min_size = self.call.count_points(), self.min_cluster_size
        requested = read_counts(k)
        start, stop = bisect_left(requested, 2), bisect_left(requested, n)
        names = {count: f"k={count}" for count in requested[start:stop]}
        invalid_names: list[str] = []
        for invalid in (requested[:start], requested[stop:]):
            if len(invalid) > _MAX_LISTED_INVALID_COUNTS:
                invalid_names.append(f"k={invalid[0]}..{invalid[-1]}")
            else:
                invalid_names += [f"k={count}" for count in invalid]
        for name in (*names.values(), *invalid_names):
            if name in self.clusterings or name in self.skipped:
                raise ValueError(f"a labeling is named {name!r}, as is one that k makes; rename it")
        self.method = choose_method(self.call, method)
        counts = [count for count in names if count * (min_size or 1) <= n]
        if counts:
            labels_by_count = make_clusterings(
                self.call, counts, self.method, min_size, random_state
            )
            for count, labels in labels_by_count.items():
                self._add_labeling(f"k={count}", labels, noise=None)
        for count in list(names)[len(counts) :]:
            reason = f"{n:,} points cannot fill {count:,} clusters of {min_size:,} or more"
            self.skipped[names[count]] = reason
        reason = f"k must be from 2 to {n - 1:,} for a silhouette of {n:,} points"
        self.skipped |= dict.fromkeys(invalid_names, reason)

    def _add_labeling(self, name: Any, labels: Any, noise: Any) -> Clusters | None:
        try:
            clusters = read_labels(labels, self.call.count_points(), noise, allow_absent_noise=True)
        except NoSilhouetteError as error:
            self.skipped[name] = str(error)
            return None
        except ValueError as error:
            raise ValueError(f"labeling {name!r}: {error}") from error
        if (smallest := int(clusters.sizes[0])) < (min_size := self.min_cluster_size or 1):
            self.skipped[name] = (
                f"its smallest cluster has {pluralize(smallest, 'point')}, "
                f"under the minimum cluster size of {min_size:,}"
            )
        else:
            self.clusterings[name] = clusters
        return clusters


def collect_candidates(
    X: Any, request: SweepRequest, metric: MetricChoice, options: Options
) -> Candidates:
    """Read and generate the labelings to rank. Raise ValueError if none qualifies."""
    k, method, min_cluster_size = request.k, request.method, request.min_cluster_size
    named_labelings = _name_labelings(request.labelings)
    if k is None and method is not None:
        raise ValueError(f"the method {method} makes clusterings, so it needs k: how many clusters")
    if k is None and not named_labelings:
        raise ValueError("there is nothing to rank: give labelings, or k to have some made")
    sources = [(f"labeling {name!r}", labels) for name, labels in named_labelings]
    sources += get_truth_source(request.truth)
    input_options = InputOptions(noise=request.noise, ids=request.ids)
    call = open_call(X, metric, options, sources, input_options, scores_every_row=k is not None)
    labels_by_name = dict[Any, Any]()
    for (name, _), columns in zip(named_labelings, call.dataset.labels, strict=False):
        labels_by_name.update(
            columns.by_name if len(columns.by_name) > 1 else {name: columns.get_single()}
        )
    labels_by_name = {name: call.select_retained(labels) for name, labels in labels_by_name.items()}
    if min_cluster_size is not None:
        min_cluster_size = bound.read_constraint(call.count_points(), min_cluster_size).min_size
    candidates = Candidates(call, min_cluster_size)
    candidates.add_labelings(labels_by_name, request.noise)
    if k is not None:
        candidates.generate_labelings(k, method, request.random_state)
    if not candidates.clusterings:
        name, reason = next(iter(candidates.skipped.items()))
        has_minimum = min_cluster_size is not None
        requirement = "has a silhouette" + " and large enough clusters" * has_minimum
        can_help = has_minimum and candidates.method not in (None, "search")
        advice = ". The method search keeps to the minimum" * can_help
        raise ValueError(f"no labeling {requirement}; for {name!r}, {reason}{advice}")
    return candidates


def _name_labelings(labelings: Any) -> list[tuple[Any, Any]]:
    if labelings is None:
        return []
    if isinstance(labelings, Mapping):
        return list(labelings.items())
    if isinstance(labelings, str):
        return [(labelings, labelings)]
    if frames.is_frame(labelings):
        labelings = frames.collect_lazy(labelings)
        return [(name, labelings[name]) for name in frames.get_column_names(labelings)]
    return [
        (labels if isinstance(labels, str) else index, labels)
        for index, labels in enumerate(labelings)
    ]
