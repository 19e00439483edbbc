"""Running one formula on arrays, in Numba and in Triton.

A formula has no branches, and calls only other formulas and a few NumPy functions.
``rebind_globals`` replaces those with the functions of another library or compiler.
"""

import types
from collections.abc import Callable, Mapping
from typing import Any

type Formula = Callable[..., Any]


def rebind_globals(
    formula: Formula,
    functions: Mapping[str, Any],
    compiler: Callable[[Any], Any] = lambda value: value,
    constant: Callable[[Any], Any] = lambda value: value,
) -> Any:
    """Compile ``formula`` and the formulas it calls, with ``functions`` overriding global names.

    ``constant`` wraps the global numbers that it uses.
    """
    scope = formula.__globals__ | dict(functions)
    for name in formula.__code__.co_names:
        if isinstance(value := scope.get(name), int | float):
            scope[name] = constant(value)
        elif isinstance(value, types.FunctionType) and name not in functions:
            scope[name] = rebind_globals(value, functions, compiler, constant)
    return compiler(types.FunctionType(formula.__code__, scope))
