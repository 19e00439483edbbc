"""The arguments that every public function shares."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict

import numpy as np

from gpubound.api.docstrings import compose_docstring
from gpubound.backends import Array, Backend
from gpubound.engine import Progress, Settings
from gpubound.messages import format_rows
from gpubound.metrics.lookup import bind_categorical, find_metric
from gpubound.reductions.distances import Distances
from gpubound.reductions.executors import Fallback
from gpubound.results import Run
from gpubound.validation.arrays import Input
from gpubound.validation.dataset import DEFAULT_INPUT_OPTIONS, Dataset, read_dataset
from gpubound.validation.labels import Clusters, read_label_vector, read_labels
from gpubound.validation.options import InputOptions
from gpubound.validation.preparation.cleaning import clean_dataset
from gpubound.validation.preparation.pipeline import prepare_input
from gpubound.validation.preparation.request import (
    ALL_POINTS,
    Request,
    Selection,
    configure_workers,
)
from gpubound.validation.weights import WEIGHTS

type MetricChoice = str | Callable[..., float] | None
type Average = Literal["micro", "macro"]


@compose_docstring
class Options(TypedDict, total=False):
    """The keywords that every function takes, besides ``metric``.

    Attributes
    ----------
    $options
    """

    backend: Literal["auto", "numpy", "cupy", "torch"]
    device: Any
    client: Any
    columns: Iterable[Any] | None
    embedding: str | None
    scale: bool
    missing: Literal["error", "drop"]
    tuned: bool | None
    memory_limit: int | str | None
    working_memory: float | None
    n_jobs: int | None
    progress: Progress
    p: float
    V: Any
    VI: Any
    w: Any
    missing_values: Any
    squared: bool
    categorical: Any


@dataclass(frozen=True)
class Call:
    """The points are the rows of the dataset, less any that were dropped."""

    dataset: Dataset
    request: Request
    retained_rows: np.ndarray | None = None  # the row of each point, if any were dropped
    is_scaled: bool = False

    @property
    def input_array(self) -> Input:
        return self.dataset.data

    def count_points(self) -> int:
        n = self.dataset.n if self.retained_rows is None else len(self.retained_rows)
        if n < 2 and self.retained_rows is not None:
            raise ValueError(
                f"dropping leaves {n} of the {self.dataset.n:,} rows; exclude the columns with "
                "many missing values, or use the metric gower"
            )
        if n < 2:
            raise ValueError("X has only one point; a clustering needs at least 2")
        return n

    def get_labels(self, index: int = 0) -> Any:
        """Return one of the call's labelings, in the order of the points."""
        return self.select_retained(self.dataset.labels[index].get_single())

    def select_retained(self, labels: Any) -> Any:
        """Return the labels of the retained rows, from a label for each row."""
        if self.retained_rows is None:
            return labels
        return read_label_vector(labels, self.dataset.n)[self.retained_rows]

    def require_every_row(self, function: str) -> None:
        if self.retained_rows is not None:
            rows = format_rows(~np.isin(np.arange(self.dataset.n), self.retained_rows), None)
            raise ValueError(f"{function} identifies rows by index, so it cannot drop {rows}")

    def get_row_indices(self, points: np.ndarray | None) -> np.ndarray:
        """Return the rows of X that hold ``points``, or all the points."""
        rows = np.arange(self.dataset.n) if self.retained_rows is None else self.retained_rows
        return rows if points is None else rows[points]

    def mark_sum_only(self, **changes: Any) -> "Call":
        """Return a copy for work that only sums or copies distances, with other ``changes``."""
        return replace(self, request=replace(self.request, is_sum_only=True, **changes))

    def compute[Result](
        self,
        callback: Callable[[Distances], Result],
        selection: Selection = ALL_POINTS,
        other: Input | None = None,
    ) -> Result:
        """Prepare the distances and run ``callback``; repeat both on the CPU if the GPU fails."""

        if self.retained_rows is not None:
            selection = replace(selection, order=self.get_row_indices(selection.order))

        def compute_attempt(request: Request) -> Result:
            prepared = prepare_input(self.input_array, request, selection, other)
            with contextlib.closing(Distances(prepared, request)) as distances:
                return callback(distances)

        return self._cpu_fallback.run_attempt(compute_attempt)

    @functools.cached_property
    def _cpu_fallback(self) -> Fallback:
        return Fallback(self.request)

    def transfer_to_source(self, array: Array, distances: Distances) -> Array:
        return self.input_array.source_backend.transfer_array(array, distances.backend)

    def scatter_to_rows(self, values: Array, points: np.ndarray | None, backend: Backend) -> Array:
        """Return the values of ``points``, or of all, in an array like X, with NaN elsewhere."""
        if points is not None or self.retained_rows is not None:
            source_indices = np.full(self.dataset.n, values.shape[0])
            source_indices[self.get_row_indices(points)] = np.arange(values.shape[0])
            with backend.activate_device():
                missing_row = backend.from_host(np.full((1, *values.shape[1:]), np.nan))
                values = backend.xp.concat([values, missing_row])
                values = backend.take_rows(values, backend.from_host(source_indices))
        return self.input_array.source_backend.transfer_array(values, backend)

    def describe_run(self, distances: Distances) -> Run:
        workers, backend, dataset = self.request.workers, distances.backend, self.dataset
        library, device = workers.names if workers else (backend.name, backend.device_name)
        return Run(
            n=distances.n_columns,
            n_noise=self.count_points() - distances.n_columns,
            metric=distances.prepared.metric.name,
            backend=library,
            device=device,
            tuned=distances.prepared.is_tuned,
            embedding=dataset.embedding,
            columns_left_out=dataset.table.exclusion_reasons if dataset.table else {},
            n_dropped=dataset.n - self.count_points(),
            scaled=self.is_scaled,
        )


def open_call(
    X: Any,
    metric_choice: Any,
    options: Options,
    labels: Sequence[tuple[str, Any]] = (),
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    *,
    scores_every_row: bool = False,
) -> Call:
    """Validate the options, and read and clean the dataset.

    ``labels`` holds pairs of a name for error messages, which may be empty, and a labeling.
    ``scores_every_row`` is whether rows that are noise in all ``labels`` are scored regardless.
    """
    remaining: dict[str, Any] = dict(options)
    if WEIGHTS in remaining:
        raise TypeError(
            f"only silhouette_score and silhouette_samples take {WEIGHTS}; the bounds hold for "
            "points of equal weight, and so do the reports and searches that use them"
        )
    embedding, is_scaled = remaining.pop("embedding", None), remaining.pop("scale", False)
    if is_scaled not in (True, False):
        raise ValueError(f"scale must be True or False, not {is_scaled!r}")
    if (missing := remaining.pop("missing", "error")) not in ("error", "drop"):
        raise ValueError(f"missing must be 'error' or 'drop', not {missing!r}")
    settings = _pop_settings(remaining)
    backend, device = remaining.pop("backend", "auto"), remaining.pop("device", None)
    tuned, client = remaining.pop("tuned", None), remaining.pop("client", None)
    is_command, columns = remaining.pop("_is_command", False), remaining.pop("columns", None)
    if columns is not None and not (columns := _to_tuple(columns)):
        raise ValueError("columns must name at least one feature")
    metric = find_metric(metric_choice, remaining)
    categorical = (
        metric.bound_keywords.get("categorical", ()) if metric and metric.reductions else ()
    )
    input_options = replace(
        input_options,
        columns=columns or (),
        drops_missing=missing == "drop",
        categorical=_to_tuple(categorical),
    )
    dataset = read_dataset(X, metric.name if metric else None, labels, input_options, embedding)
    if dataset.categorical or dataset.table:
        metric = bind_categorical(metric, dataset.categorical)
    metric = metric or (find_metric("precomputed", {}) if dataset.is_matrix else None)
    kinds = [kind for kind, _ in labels]
    dataset, retained_rows = clean_dataset(
        dataset, metric, input_options, is_scaled, kinds, scores_every_row
    )
    request = Request(metric, backend, device, tuned, settings, is_command=is_command)
    return Call(dataset, configure_workers(request, client), retained_rows, is_scaled)


def _pop_settings(options: dict[str, Any]) -> Settings:
    memory_limit = options.pop("memory_limit", None)
    if mebibytes := options.pop("working_memory", None):  # scikit-learn's name for it
        memory_limit = mebibytes * 2**20
    return Settings.parse(memory_limit, options.pop("n_jobs", None), options.pop("progress", None))


def open_labeled_call(
    X: Any, labels: Any, noise: Any, metric: MetricChoice, options: Options
) -> tuple[Call, Clusters | None]:
    """Open a call whose ``labels`` may be None, and read them."""
    sources = [] if labels is None else [("", labels)]
    call = open_call(X, metric, options, sources, InputOptions(noise=noise))
    return call, read_labels(call.get_labels(), call.count_points(), noise) if sources else None


def _to_tuple(names: Any) -> tuple[Any, ...]:
    is_single = isinstance(names, str) or not isinstance(names, Iterable)
    return (names,) if is_single else tuple(names)


def read_average(average: Any) -> bool:
    """Validate ``average``, and return whether it is "macro"."""
    if average not in ("micro", "macro"):
        raise ValueError(f"average must be 'micro' or 'macro', not {average!r}")
    return bool(average == "macro")
