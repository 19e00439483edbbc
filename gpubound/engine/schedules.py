"""Schedules choose the tiles of a pass, and own its memory, threads, progress and cancellation."""

import bisect
import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpubound.backends import Array, Backend
from gpubound.engine.memory import GPU_BUDGET, THREAD_BUDGET, allocate_array, get_memory_budget
from gpubound.engine.progress import open_progress
from gpubound.engine.protocol import Accumulator, Reader, Source, Tile
from gpubound.engine.settings import Settings, format_size
from gpubound.engine.threads import OrderedCommit, Worker, raise_if_cancelled, run_on_threads

type Accumulators = Mapping[str, Accumulator[Any]]

MIN_GPU_ROWS = 512  # some kernels give each row one program, and fewer leave a GPU idle
_MAX_KERNEL_BYTES = 20  # for each value; a sort takes more, and occupies a GPU with few rows
_SMALL_TEMPORARIES = 14 * 10**5  # bytes; with more, page faults dominate a short pass
_CHUNK_STATE_BUDGET = 10**9


@dataclass(frozen=True, kw_only=True)
class RowPanels:
    """Every column of each row, as one tile for each panel of rows."""

    rows: slice | None = None  # a range of the source's rows, in place of all
    panel_rows: int | None = None  # in place of the source's preference
    min_threaded_work: int | None = None  # likewise
    is_ordered: bool = False  # whether panels are finalized one at a time, in row order

    def list_groups(self, rows: slice) -> list[slice]:
        """Return the consecutive ranges of ``rows`` that no panel may span."""
        return [rows]

    def requires_order(self, panel: slice) -> bool:
        return self.is_ordered

    def list_columns(self, rows: slice, n_columns: int) -> list[slice]:
        """Return the columns of each tile of a panel."""
        return [slice(0, n_columns)]

    def get_tile_width(self, n_columns: int) -> int:
        return n_columns

    def scale_progress(self, rows_done: int, n_rows: int) -> int:
        """Return the progress in proportion to the work, since rows may differ in cost."""
        return rows_done

    def run(
        self, source: Source, accumulators: Accumulators, settings: Settings, label: str = ""
    ) -> dict[str, Array]:
        """Return each accumulator's results for all the rows, by its name."""
        rows, backend = self.rows or slice(0, source.n_rows), source.backend
        n_rows, ordered_commit = rows.stop - rows.start, OrderedCommit(rows.start)
        results = _allocate_results(backend, accumulators, n_rows)
        if not n_rows:
            return results
        height, threads = self._plan_panels(source, accumulators, n_rows, settings)

        def process_panel(read: Reader, panel: slice) -> None:
            states = {
                name: accumulator.initialize(panel) for name, accumulator in accumulators.items()
            }
            for columns in self.list_columns(panel, source.n_columns):
                tile = Tile(panel, columns, functools.partial(read, panel, columns))
                _accumulate_tile(accumulators, states, tile)
            is_ordered = self.requires_order(panel)
            with ordered_commit.take_turn(panel) if is_ordered else contextlib.nullcontext():
                _finalize_panel(accumulators, states, panel, results, rows.start)

        width, groups = self.get_tile_width(source.n_columns), self.list_groups(rows)
        open_worker = functools.partial(_open_worker, source, process_panel, height, width)
        with open_progress(settings.progress, label, n_rows, source.value_count) as show:

            def report_progress(rows_done: int) -> None:
                show(self.scale_progress(rows_done, n_rows))

            if threads and height < n_rows:
                panels = [panel for group in groups for panel in split_range(group, height)]
                run_on_threads(open_worker, panels, threads, report_progress)
            else:  # streams and current devices are thread-local, so GPU work stays on this thread
                _run_on_caller(open_worker(), backend, groups, height, report_progress)
        return results

    def _plan_panels(
        self, source: Source, accumulators: Accumulators, n_rows: int, settings: Settings
    ) -> tuple[int, int]:
        """Return the rows of a panel and the worker threads, which are 0 for the caller's own."""
        backend, width = source.backend, self.get_tile_width(source.n_columns)
        # Accumulators take turns with a tile's temporaries, but all their states coexist.
        extra_bytes = width * max(
            accumulator.bytes_per_value for accumulator in accumulators.values()
        )
        extra_bytes += sum(accumulator.bytes_per_row for accumulator in accumulators.values())
        is_fused = all(accumulator.is_fused for accumulator in accumulators.values())
        row_bytes = max(1, extra_bytes + (0 if is_fused else source.bytes_per_value * width))
        if settings.memory_limit and settings.memory_limit < row_bytes:
            raise ValueError(
                f"memory_limit of {format_size(settings.memory_limit)} is too small: "
                f"one row of distances needs {row_bytes:,} bytes"
            )
        height = min(self.panel_rows or source.preferred_rows, n_rows)
        min_work = (
            source.min_threaded_work if self.min_threaded_work is None else self.min_threaded_work
        )
        is_small = backend.is_threaded and source.value_count < min_work
        if is_small and not self.panel_rows:
            height = min(height, max(1, _SMALL_TEMPORARIES // max(1, extra_bytes)))
        is_threaded = backend.is_threaded and source.is_thread_safe and not is_small
        threads = min(settings.threads, -(-n_rows // height)) if is_threaded else 1

        default = threads * max(THREAD_BUDGET, row_bytes)
        if backend.on_gpu:
            default = max(GPU_BUDGET, MIN_GPU_ROWS * min(row_bytes, _MAX_KERNEL_BYTES * width))
        budget = get_memory_budget(backend, settings, default, threads * height * row_bytes)
        affordable_rows = max(1, budget // row_bytes)
        threads = min(threads, affordable_rows)
        return min(height, affordable_rows // threads), threads * is_threaded


@dataclass(frozen=True, kw_only=True)
class UpperTriangle(RowPanels):
    """For a symmetric source: each panel's columns from its own first row onwards.

    A tile contributes to both its rows and its columns. Panels are finalized in order, so a
    panel's rows have by then received the column contributions of all the panels above.
    """

    is_ordered: bool = True
    tile_width: int | None = None
    alignment: int = 1  # the first tile starts at a multiple of this, at or before the diagonal

    def list_columns(self, rows: slice, n_columns: int) -> list[slice]:
        first = rows.start // self.alignment * self.alignment
        return split_range(slice(first, n_columns), self.get_tile_width(n_columns))

    def get_tile_width(self, n_columns: int) -> int:
        return min(self.tile_width or n_columns, n_columns)

    def scale_progress(self, rows_done: int, n_rows: int) -> int:
        return n_rows - (n_rows - rows_done) ** 2 // n_rows


@dataclass(frozen=True, kw_only=True)
class RowGroups(RowPanels):
    """Consecutive groups of rows, each of which visits only its own range of columns."""

    row_ends: Sequence[int]
    columns: Sequence[slice]
    # Each group in the first rows is a symmetric square, and is visited as by `UpperTriangle`.
    triangular_rows: int = 0
    alignment: int = 1  # a tile starts at a multiple of this, at or before `get_columns`

    def get_columns(self, rows: slice) -> slice:
        columns = self.columns[bisect.bisect_right(self.row_ends, rows.start)]
        return slice(rows.start, columns.stop) if rows.start < self.triangular_rows else columns

    def list_groups(self, rows: slice) -> list[slice]:
        return list(map(slice, [0, *self.row_ends], self.row_ends))

    def requires_order(self, panel: slice) -> bool:
        return bool(panel.start < self.triangular_rows)

    def list_columns(self, rows: slice, n_columns: int) -> list[slice]:
        columns = self.get_columns(rows)
        return [slice(columns.start // self.alignment * self.alignment, columns.stop)]

    def get_tile_width(self, n_columns: int) -> int:
        return int(max(group.stop - group.start for group in self.columns)) + self.alignment - 1


@dataclass(frozen=True, kw_only=True)
class ColumnChunks(RowPanels):
    """For few rows and more columns than fit in memory: each chunk is loaded once for all rows."""

    chunk_columns: int

    def get_tile_width(self, n_columns: int) -> int:
        return min(self.chunk_columns, n_columns)

    def run(
        self, source: Source, accumulators: Accumulators, settings: Settings, label: str = ""
    ) -> dict[str, Array]:
        n, results = (
            source.n_columns,
            _allocate_results(source.backend, accumulators, source.n_rows),
        )
        state_bytes = max(
            1, sum(accumulator.bytes_per_row for accumulator in accumulators.values())
        )
        budget = get_memory_budget(
            source.backend, settings, _CHUNK_STATE_BUDGET, state_bytes * source.n_rows
        )
        # Rows whose states exceed the budget load the columns again.
        groups = split_range(slice(0, source.n_rows), max(1, budget // state_bytes))
        chunks = split_range(slice(0, n), self.chunk_columns)
        height, threads = self._plan_panels(source, accumulators, source.n_rows, settings)
        states: dict[int, dict[str, Any]] = {}

        def process_panel(columns: slice, read: Reader, panel: slice) -> None:
            if not columns.start:
                states[panel.start] = {k: a.initialize(panel) for k, a in accumulators.items()}
            values = functools.partial(read, panel, slice(0, columns.stop - columns.start))
            _accumulate_tile(accumulators, states[panel.start], Tile(panel, columns, values))
            if columns.stop == n:
                _finalize_panel(accumulators, states.pop(panel.start), panel, results, 0)

        with open_progress(settings.progress, label, len(groups) * n, source.value_count) as show:
            for index, rows in enumerate(groups):
                for columns in chunks:
                    chunk, process = (
                        source.load_columns(columns),
                        functools.partial(process_panel, columns),
                    )
                    open_worker = functools.partial(
                        _open_worker, chunk, process, height, chunk.n_columns
                    )
                    run_on_threads(open_worker, split_range(rows, height), threads, lambda _: None)
                    show(index * n + columns.stop)
        return results


def split_range(whole: slice, length: int) -> list[slice]:
    starts = range(whole.start, whole.stop, length)
    return [slice(start, min(start + length, whole.stop)) for start in starts]


def _allocate_results(
    backend: Backend, accumulators: Accumulators, n_rows: int
) -> dict[str, Array]:
    return {
        name: allocate_array(backend, (n_rows, *accumulator.shape), accumulator.dtype)
        for name, accumulator in accumulators.items()
        if accumulator.shape is not None
    }


def _accumulate_tile(accumulators: Accumulators, states: dict[str, Any], tile: Tile) -> None:
    raise_if_cancelled()
    for name, accumulator in accumulators.items():
        states[name] = accumulator.accumulate(states[name], tile)


def _finalize_panel(
    accumulators: Accumulators,
    states: dict[str, Any],
    panel: slice,
    results: dict[str, Array],
    first_row: int,
) -> None:
    for name, accumulator in accumulators.items():
        values = accumulator.finalize(states[name], panel)
        if name in results:
            results[name][panel.start - first_row : panel.stop - first_row, ...] = values


def _open_worker(
    source: Source, process: Callable[[Reader, slice], None], height: int, width: int
) -> Worker:
    read = source.open_reader(height, width)

    def process_on_device(panel: slice) -> None:
        with source.backend.activate_device():
            process(read, panel)

    return process_on_device


def _run_on_caller(
    worker: Worker,
    backend: Backend,
    groups: list[slice],
    height: int,
    report: Callable[[int], None],
) -> None:
    """Process the panels in order, and halve a panel that runs out of device memory."""
    rows, ends = slice(groups[0].start, groups[-1].stop), [group.stop for group in groups]
    start, wait = rows.start, None
    while start < rows.stop:
        stop = min(start + height, ends[bisect.bisect_right(ends, start)])
        try:
            worker(slice(start, stop))
        except backend.out_of_memory:
            if stop - start == 1:
                raise
            height = (stop - start) // 2
        else:
            # One panel stays queued, so that the device is busy but cancellation is prompt.
            wait_for_panel = backend.record_event()
            if wait:
                wait()
                report(start - rows.start)
            start, wait = stop, wait_for_panel
    report(start - rows.start)
