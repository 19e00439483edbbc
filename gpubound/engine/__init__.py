"""The tile-reduction protocol, and the schedules that run it. See docs/architecture.md."""

from gpubound.engine.memory import allocate_array, get_memory_budget
from gpubound.engine.progress import open_progress
from gpubound.engine.protocol import Accumulator, Consumer, Reader, RowReducer, Source, Tile
from gpubound.engine.schedules import ColumnChunks, RowGroups, RowPanels, UpperTriangle
from gpubound.engine.settings import Progress, Settings
from gpubound.engine.threads import (
    CancelledError,
    limit_blas_threads,
    map_on_threads,
    raise_if_cancelled,
)
