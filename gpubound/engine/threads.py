"""Running panels on a pool of threads, with BLAS limited to one thread in each."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from threadpoolctl import ThreadpoolController

from gpubound.backends.machine import count_usable_cores

type Worker = Callable[[slice], None]

_POLL_SECONDS = 0.1
_thread_state = threading.local()


class CancelledError(Exception):
    """Ends a thread whose pass was interrupted, or has failed on another thread."""


def raise_if_cancelled() -> None:
    if (cancelled := getattr(_thread_state, "cancelled", None)) and cancelled.is_set():
        raise CancelledError


def run_on_threads(
    open_worker: Callable[[], Worker],
    panels: Sequence[slice],
    threads: int,
    report: Callable[[int], object],
) -> None:
    """Give each panel to the first free worker. The calling thread only reports and cancels."""
    lock, cancelled, remaining = threading.Lock(), threading.Event(), iter(panels)
    idle_cores = max(threads, count_usable_cores()) - _blas_limit.holder_count  # less other calls
    rows_done = [0] * max(1, min(threads, idle_cores))

    def process_panels(index: int) -> None:
        _thread_state.cancelled = cancelled
        with limit_blas_threads():
            worker = open_worker()
            while not cancelled.is_set():
                with lock:
                    panel = next(remaining, None)
                if panel is None:
                    return
                worker(panel)
                rows_done[index] += panel.stop - panel.start

    with ThreadPoolExecutor(len(rows_done), thread_name_prefix="gpubound") as pool:
        try:
            running = {pool.submit(process_panels, index) for index in range(len(rows_done))}
            while running:
                finished, running = wait(running, _POLL_SECONDS, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                report(sum(rows_done))
        finally:
            cancelled.set()


def map_on_threads(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    """Return ``function`` of each item, with the cancellation and BLAS limit of a pass."""
    if min(threads, len(items)) <= 1:
        return list(map(function, items))
    results = [None] * len(items)

    def process_item(index: slice) -> None:
        results[index.start] = function(items[index.start])

    indices = [slice(k, k + 1) for k in range(len(items))]
    run_on_threads(lambda: process_item, indices, threads, lambda _: None)
    return results


class OrderedCommit:
    """Admits panels one at a time, in row order, so that sums are reproducible."""

    def __init__(self, first_row: int) -> None:
        self._advanced, self._next_row = threading.Condition(), first_row

    @contextlib.contextmanager
    def take_turn(self, panel: slice) -> Iterator[None]:
        with self._advanced:
            while not self._advanced.wait_for(lambda: self._next_row == panel.start, _POLL_SECONDS):
                raise_if_cancelled()
            yield
            self._next_row = panel.stop
            self._advanced.notify_all()


class _BlasLimit:
    """Most BLAS builds have one thread count for a process, so the last holder restores it."""

    def __init__(self) -> None:
        self._reset_holders()
        if hasattr(os, "register_at_fork"):  # a child has none of the threads that hold the limit
            os.register_at_fork(after_in_child=self._reset_holders)

    def _reset_holders(self) -> None:
        self._lock, self.holder_count = threading.Lock(), 0
        self._first_limit: Any = None

    @functools.cached_property
    def _blas_libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def hold_limit(self) -> Iterator[None]:
        with self._lock:
            limit = self._blas_libraries.limit(limits=1)  # some counts are thread-local
            if self.holder_count == 0:
                self._first_limit = limit
            self.holder_count += 1
        try:
            yield
        finally:
            with self._lock:
                self.holder_count -= 1
                if self.holder_count == 0:
                    self._first_limit.restore_original_limits()


_blas_limit = _BlasLimit()
limit_blas_threads = _blas_limit.hold_limit
