"""Sources produce tiles, and accumulators reduce them: initialize, accumulate, finalize."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from gpubound.backends import Array, Backend

type Reader = Callable[[slice, slice], Array]  # from rows and columns to their values


class Source(ABC):
    """A matrix that is computed or read one tile at a time."""

    backend: Backend
    n_rows: int
    n_columns: int
    bytes_per_value: int  # for reading a tile, temporaries included
    is_thread_safe = True
    min_threaded_work = 0  # values; a smaller pass ends before its threads have started

    @property
    def preferred_rows(self) -> int:
        """The height of tile that is read fastest."""
        return max(16, self.backend.block_values // self.n_columns)

    @property
    def value_count(self) -> int:
        return self.n_rows * self.n_columns

    @abstractmethod
    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        """Return a reader for one thread. Its result is valid until its next call."""

    def load_columns(self, columns: slice) -> Self:
        """Return a source of only these columns. `ColumnChunks` requires it."""
        raise NotImplementedError


@dataclass
class Tile:
    rows: slice
    columns: slice
    read: Callable[[], Array]

    @functools.cached_property
    def values(self) -> Array:
        """Read once, on first use, and shared by all accumulators, which must not modify it."""
        return self.read()


class Accumulator[State](ABC):
    """Reduces the tiles of a panel of rows to one result for each row.

    Panels run concurrently, so anything that changes belongs in the state. Under an ordered
    schedule, `finalize` runs for one panel at a time, in row order, and may update the accumulator.
    If it runs out of memory it must have changed nothing, since a smaller panel is then retried.
    """

    shape: tuple[int, ...] | None = ()  # of one row's result; None if there is no result
    dtype = "float64"
    bytes_per_value = 0  # of temporaries, for each value of a tile
    bytes_per_row = 0  # of state and temporaries, for each row of a panel
    is_fused = False  # whether it computes the tile in its own kernel, and never reads `values`

    @abstractmethod
    def initialize(self, rows: slice) -> State:
        """Return the state of a panel."""

    @abstractmethod
    def accumulate(self, state: State, tile: Tile) -> State:
        """Return the state after one more tile. Tiles arrive from left to right."""

    @abstractmethod
    def finalize(self, state: State, rows: slice) -> Array:
        """Return the results of the panel, on the source's backend."""

    def map_results(
        self, function: Callable[[Array, slice], Array], shape: tuple[int, ...]
    ) -> "Accumulator[State]":
        """Return an accumulator that applies ``function`` to each panel's results and rows."""
        return _Mapped(self, function, shape)


class _Mapped[State](Accumulator[State]):
    def __init__(
        self,
        inner: Accumulator[State],
        function: Callable[[Array, slice], Array],
        shape: tuple[int, ...],
    ) -> None:
        self._inner, self._function, self.shape = inner, function, shape
        self.bytes_per_value, self.bytes_per_row = inner.bytes_per_value, inner.bytes_per_row
        self.is_fused = inner.is_fused

    def initialize(self, rows: slice) -> State:
        return self._inner.initialize(rows)

    def accumulate(self, state: State, tile: Tile) -> State:
        return self._inner.accumulate(state, tile)

    def finalize(self, state: State, rows: slice) -> Array:
        return self._function(self._inner.finalize(state, rows), rows)


@dataclass
class RowReducer(Accumulator[Array]):
    """Applies a function to each tile, and adds the results of a panel's tiles.

    A function that is not additive over columns, such as a sort, requires `RowPanels`.
    """

    function: Callable[[Tile], Array]
    shape: tuple[int, ...] | None = ()
    dtype: str = "float64"
    bytes_per_value: int = 0
    bytes_per_row: int = 0
    is_fused: bool = False

    def initialize(self, rows: slice) -> Array:
        return None

    def accumulate(self, state: Array, tile: Tile) -> Array:
        return self.function(tile) if state is None else state + self.function(tile)

    def finalize(self, state: Array, rows: slice) -> Array:
        return state


class Consumer(RowReducer):
    """Passes each panel's result to ``commit``, which stores it elsewhere."""

    def __init__(
        self, function: Callable[[Tile], Any], commit: Callable[[Any, slice], None], **hints: Any
    ) -> None:
        super().__init__(function, None, **hints)
        self._commit = commit

    def finalize(self, state: Any, rows: slice) -> None:
        self._commit(state, rows)
