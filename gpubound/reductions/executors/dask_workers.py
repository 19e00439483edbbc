"""Dask's workers, each running the engine on ranges of rows. Importing this imports Dask."""

import contextlib
import functools
import logging
import threading
import uuid
from collections.abc import Callable, Generator
from typing import Any

import distributed

from gpubound.reductions.executors.base import Executor, Job, RangeResult, WorkerContext

_POLL_SECONDS = 2.0


class DaskExecutor(Executor):
    _points_plugin: str | None = None  # its name, once registered

    def iter_results(self, job: Job) -> Generator[RangeResult]:
        client, futures, finished = self.workers.client, list[Any](), threading.Event()
        threading.Thread(target=_warn_without_workers, args=(client, finished), daemon=True).start()
        try:
            if self._points_plugin is None:
                self._points_plugin = f"gpubound-points-{uuid.uuid4().hex}"
                # Dask runs one range on each of a worker's threads.
                factory = functools.partial(WorkerContext, self.transfer, self.requests[0], 1)
                client.register_plugin(_ValuePlugin(factory), name=self._points_plugin)
            client.register_plugin(_ValuePlugin(lambda: job), name=job.key)
            for rows in job.split_rows(max(2, sum(client.nthreads().values()))):
                arguments = (self._points_plugin, job.key, rows.start, rows.stop)
                futures.append(client.submit(_run_range, *arguments, key=f"{job.key}-{rows.start}"))
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
                future.release()
        finally:
            finished.set()
            client.cancel(futures)
            self._unregister_plugin(job.key)

    def close(self) -> None:
        if self._points_plugin:
            self._unregister_plugin(self._points_plugin)

    def _unregister_plugin(self, name: str) -> None:
        with contextlib.suppress(OSError, KeyError, ValueError):  # a lost worker has no plugin
            self.workers.client.unregister_worker_plugin(name)


class _ValuePlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """Unlike scattered data, a plugin also reaches a worker that joins or restarts later."""

    def __init__(self, factory: Callable[[], WorkerContext | Job]) -> None:
        self._factory = factory

    def setup(self, worker: Any) -> None:
        self.value = self._factory()

    def teardown(self, worker: Any) -> None:
        if isinstance(self.value, WorkerContext):
            self.value.close()


def _run_range(points_plugin: str, job_plugin: str, start: int, stop: int) -> Any:
    plugins = distributed.get_worker().plugins
    return plugins[points_plugin].value.run_range(plugins[job_plugin].value, slice(start, stop))


def _warn_without_workers(client: Any, finished: threading.Event) -> None:
    """Log a warning while the pass waits for a worker, which may not have started yet."""
    had_workers = True
    while not finished.wait(_POLL_SECONDS):
        try:
            has_workers, address = bool(client.nthreads()), client.scheduler.address
        except Exception:  # the pass itself reports a lost scheduler
            return
        if had_workers and not has_workers:
            logging.getLogger("gpubound").warning(
                "The Dask scheduler has no workers, so gpubound is waiting for one to join. "
                "Start one with: dask worker %s",
                address,
            )
        had_workers = has_workers
