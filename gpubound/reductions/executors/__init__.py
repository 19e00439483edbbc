"""Dividing the rows of a pass among several devices, or among Dask's workers."""

from gpubound.backends import Backend
from gpubound.reductions.executors.base import Executor, Fallback, Job, Transfer
from gpubound.reductions.executors.devices import DeviceExecutor
from gpubound.validation.preparation.request import Request


def create_executor(transfer: Transfer, backend: Backend, request: Request) -> Executor | None:
    if request.workers is None:
        return None
    if request.workers.client is None:
        return DeviceExecutor(transfer, backend, request)
    from gpubound.reductions.executors.dask_workers import DaskExecutor

    return DaskExecutor(transfer, backend, request)
