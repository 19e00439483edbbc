"""The prepared distances, on which every reduction runs."""

import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpubound.backends import Array
from gpubound.engine import Accumulator, Progress, Settings
from gpubound.engine.schedules import Accumulators
from gpubound.reductions.executors import Job, create_executor
from gpubound.reductions.implementations import get_implementation
from gpubound.reductions.sources.base import DistanceSource, copy_distances
from gpubound.validation.preparation.prepared import PreparedMatrix, PreparedPoints
from gpubound.validation.preparation.request import Request, transfer_prepared

# A factory runs wherever the pass does, which may be another device or a Dask worker.
type AccumulatorFactory = Callable[[DistanceSource[Any]], Accumulators]
type _View = tuple[str, np.ndarray]  # a method of the prepared input, and its argument


class Distances:
    """Points or a matrix that are prepared and transferred once, for any number of passes.

    The ``select_*`` methods return views, which share that work. With several devices or Dask
    workers, the points are transferred by the first pass and stay there until `close`.
    """

    def __init__(self, prepared: PreparedPoints | PreparedMatrix, request: Request) -> None:
        self.prepared, self.request, self.backend = prepared, request, prepared.backend
        self.n_rows, self.n_columns = prepared.shape
        self._views: tuple[_View, ...] = ()
        self._same_columns: Distances | None = None
        transfer = functools.partial(_transfer_distances, prepared)
        self._executor = create_executor(transfer, prepared.backend, request)

    @property
    def settings(self) -> Settings:
        return self.request.settings

    @property
    def is_local(self) -> bool:
        """Whether passes run in this process, on the device of ``prepared``."""
        return self._executor is None

    @functools.cached_property
    def source(self) -> DistanceSource[Any]:
        """The source that a local pass reads."""
        with self.backend.activate_device():
            if self._same_columns:
                return self._same_columns.source.replace_rows(self.prepared)
            return get_implementation(self.prepared).open_source(self.prepared)

    def select_rows(self, indices: np.ndarray) -> "Distances":
        """Return the distances from the points in these columns to all the columns."""
        return self.create_view("select_rows", indices)

    def select_subset(self, indices: np.ndarray) -> "Distances":
        """Return the distances among the points in these columns, in this order."""
        return self.create_view("select_subset", indices)

    def with_progress(self, progress: Progress) -> "Distances":
        other = copy.copy(self)
        other.request = replace(self.request, settings=replace(self.settings, progress=progress))
        return other

    def create_view(self, method: str, indices: np.ndarray) -> "Distances":
        """``method`` is a name, so that each worker can call it on its own copy of the input."""
        with self.backend.activate_device():
            prepared = getattr(self.prepared, method)(indices)
        view = Distances(prepared, replace(self.request, workers=None))
        view.request, view._executor = self.request, self._executor
        view._views = (*self._views, (method, indices))
        if method == "select_rows":
            view._same_columns = self._same_columns or self
        return view

    def reduce_all(self, label: str, make_accumulators: AccumulatorFactory) -> dict[str, Array]:
        """Run one pass over whole rows. Return each accumulator's results, on this backend."""
        if self._executor and self.n_rows:
            open_pass = functools.partial(_open_pass, self._views, make_accumulators)
            job = Job(open_pass, self.n_rows, self.n_columns)
            return self._executor.run_job(job, label, self.settings.progress)
        with self.backend.activate_device():
            source = self.source
            return source.row_schedule.run(source, make_accumulators(source), self.settings, label)

    def reduce_rows(
        self, label: str, make_accumulator: Callable[[DistanceSource[Any]], Accumulator[Any]]
    ) -> Array:
        """Run `reduce_all` with a single accumulator."""
        return self.reduce_all(label, lambda source: {"": make_accumulator(source)})[""]

    def to_array(self, dtype: str) -> Array:
        """Return all the distances, in the caller's units."""
        with self.backend.activate_device():
            square = self.source.compute_symmetric(dtype, self.settings) if self.is_local else None
        if square is not None:
            return square
        return self.reduce_rows("distances", lambda source: copy_distances(source, dtype))

    def close(self) -> None:
        if self._executor:
            self._executor.close()


def _transfer_distances(prepared: PreparedPoints | PreparedMatrix, request: Request) -> Distances:
    return Distances(transfer_prepared(prepared, request), request)


def _open_pass(
    views: tuple[_View, ...], make_accumulators: AccumulatorFactory, distances: Distances
) -> tuple[DistanceSource[Any], Accumulators]:
    for method, indices in views:
        distances = distances.create_view(method, indices)
    with distances.backend.activate_device():
        return distances.source, make_accumulators(distances.source)
