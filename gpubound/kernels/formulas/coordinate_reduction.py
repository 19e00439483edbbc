"""How the coordinates of two points give their distance, as formulas for every implementation.

A distance is one reduction over the coordinates, or two, where the second uses the result of the
first. A scalar may only be the second operand of an operator, or the first value of ``where``.
"""

import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gpubound.kernels.formulas.rebinding import Formula, rebind_globals


def return_total(total: Any, previous_result: Any) -> Any:
    return total


class CoordinateReduction(NamedTuple):
    term: Formula  # (x, y, previous_result); 0 if the coordinates x and y are both 0
    finish: Formula = return_total  # (total, previous_result)
    largest: bool = False  # whether the total is the largest term, and not the sum
    is_second: bool = False
    p: float = 1.0  # the value of P in the formulas
    is_costly: bool = False  # whether the term divides or takes a power

    @property
    def name(self) -> str:
        """The key for cached machine code. It changes with the file that holds the formulas."""
        flags = "_largest" * self.largest + "_second" * self.is_second
        source = zlib.crc32(Path(self.term.__code__.co_filename).read_bytes())
        name = f"{self.term.__name__}_{self.finish.__name__}{flags}_{self.p}_{source}"
        return name.replace(".", "_")

    def rebind_globals(
        self,
        functions: Mapping[str, Any],
        compiler: Callable[[Any], Any] = lambda value: value,
        constant: Callable[[Any], Any] = float,
    ) -> tuple[Any, Any]:
        """Return `term` and `finish`, bound to another library's `functions`."""
        arguments = {**functions, "P": self.p, "INVERSE_P": 1 / self.p}, compiler, constant
        return rebind_globals(self.term, *arguments), rebind_globals(self.finish, *arguments)
