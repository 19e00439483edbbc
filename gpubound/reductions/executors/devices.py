"""Several devices in one machine, each taking the next range when it is free."""

import functools
import queue
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed

from gpubound.reductions.executors.base import Executor, Job, RangeResult, WorkerContext


class DeviceExecutor(Executor):
    @functools.cached_property
    def _contexts(self) -> list[WorkerContext]:
        threads = max(1, self.settings.threads // len(self.requests))
        return [WorkerContext(self.transfer, request, threads) for request in self.requests]

    def iter_results(self, job: Job) -> Generator[RangeResult]:
        with self.backend.activate_device():
            self.backend.record_event()()  # other threads do not share the caller's stream
        idle_contexts = queue.SimpleQueue[WorkerContext]()
        for context in self._contexts:
            idle_contexts.put(context)

        def run_range(rows: slice) -> RangeResult:
            context = idle_contexts.get()
            try:
                return context.run_range(job, rows)
            finally:
                idle_contexts.put(context)

        pool = ThreadPoolExecutor(len(self.requests), thread_name_prefix="gpubound")
        try:
            futures = [pool.submit(run_range, rows) for rows in job.split_rows(len(self.requests))]
            yield from (future.result() for future in as_completed(futures))
        except BaseException:
            self.close()  # or the pool would wait for the running ranges
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def close(self) -> None:
        for context in self._contexts:
            context.close()
