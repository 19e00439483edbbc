"""Running row ranges of a pass on workers, and on the CPU if a GPU runs out of memory."""

import gc
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpubound.backends import Array, Backend, translate_memory_errors
from gpubound.engine import CancelledError, Progress, RowPanels, Settings, Source, open_progress
from gpubound.engine.schedules import Accumulators, split_range
from gpubound.validation.preparation.request import Request

type Transfer = Callable[[Request], Any]  # moves the points to the device that a request names
type RangeResult = tuple[slice, dict[str, np.ndarray]]

_RANGES_PER_WORKER = 16  # so that workers finish at about the same time
_MAX_RANGE_PAIRS = 2**35  # which bounds the work that a lost worker costs


class Fallback:
    """Holds the current request, which names the CPU once an automatically chosen GPU is full."""

    def __init__(self, request: Request) -> None:
        self.request = replace(request, auto_selected_gpus=[])

    def run_attempt[Result](self, attempt: Callable[[Request], Result]) -> Result:
        """``attempt`` may run twice, so it must consume no iterator and draw no sample."""
        request = self.request
        try:
            with translate_memory_errors():
                return attempt(request)
        except MemoryError:
            if not request.auto_selected_gpus:
                raise
        # The traceback releases the attempt's arrays only here, outside the handler.
        self.request = replace(request, device="cpu", auto_selected_gpus=[])
        gc.collect()
        request.auto_selected_gpus[-1].release_memory()
        return attempt(self.request)


@dataclass(frozen=True)
class Job:
    """One pass."""

    open_pass: Callable[[Any], tuple[Source, Accumulators]]  # on the transferred points
    n_rows: int
    n_columns: int
    key: str = field(default_factory=lambda: f"gpubound-{uuid.uuid4().hex}")

    def split_rows(self, worker_count: int) -> list[slice]:
        height = self.n_rows // (_RANGES_PER_WORKER * worker_count)
        height = max(1, min(height, _MAX_RANGE_PAIRS // self.n_columns))
        return split_range(slice(0, self.n_rows), height)


class Executor(ABC):
    """Keeps the points on its workers from one pass to the next."""

    def __init__(self, transfer: Transfer, backend: Backend, request: Request) -> None:
        assert request.workers
        self.transfer, self.backend, self.workers = transfer, backend, request.workers
        self.settings, silent = request.settings, replace(request.settings, progress=False)
        template = Request(request.metric, self.workers.backend, None, self.workers.tuned, silent)
        self.requests = [replace(template, device=device) for device in self.workers.devices]

    def run_job(self, job: Job, label: str, progress: Progress) -> dict[str, Array]:
        n, rows_done, results = job.n_rows, 0, dict[str, np.ndarray]()
        bar = open_progress(progress, label, n, n * job.n_columns)
        with bar as show, closing(self.iter_results(job)) as range_results:
            for rows, arrays in range_results:
                for name, array in arrays.items():
                    if name not in results:
                        results[name] = np.empty((n, *array.shape[1:]), array.dtype)
                    results[name][rows] = array
                show(rows_done := rows_done + rows.stop - rows.start)
        with self.backend.activate_device():
            return {name: self.backend.from_host(array) for name, array in results.items()}

    @abstractmethod
    def iter_results(self, job: Job) -> Generator[RangeResult]:
        """Yield the results of row ranges, in any order."""

    @abstractmethod
    def close(self) -> None:
        """Cancel the running ranges, and release the points."""


class WorkerContext:
    """The points on one device. Several threads may run ranges on it."""

    def __init__(self, transfer: Transfer, request: Request, threads: int) -> None:
        self._transfer, self._fallback = transfer, Fallback(request)
        self._settings = Settings(request.settings.memory_limit, threads, self._raise_if_closed)
        self._points: tuple[Request, Any] | None = None
        self._pass: tuple[str, Source, Accumulators] | None = None
        self._lock, self._is_closed = threading.Lock(), False

    def run_range(self, job: Job, rows: slice) -> RangeResult:
        return rows, self._fallback.run_attempt(lambda _: self._reduce_range(job, rows))

    def close(self) -> None:
        self._is_closed, self._points, self._pass = True, None, None

    def _reduce_range(self, job: Job, rows: slice) -> dict[str, np.ndarray]:
        try:
            _, source, accumulators = self._open_pass(job)
            with source.backend.activate_device():
                results = RowPanels(rows=rows).run(source, accumulators, self._settings)
                return {name: source.backend.to_host(array) for name, array in results.items()}
        except Exception:
            self._points = self._pass = None  # so that the device's memory can be released
            raise

    def _open_pass(self, job: Job) -> tuple[str, Source, Accumulators]:
        with self._lock:
            self._raise_if_closed()
            # Another thread may have fallen back to the CPU while this one waited.
            request, points, current = self._fallback.request, self._points, self._pass
            if points is None or points[0] is not request:
                self._points = points = request, self._transfer(request)
                current = None
            if current is None or current[0] != job.key:
                self._pass = current = job.key, *job.open_pass(points[1])
            return current

    def _raise_if_closed(self, *_: int) -> None:
        if self._is_closed:
            raise CancelledError
