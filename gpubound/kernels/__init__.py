"""Compiled inner loops. Each replaces an array API step and is tested against it.

`numba` and `triton` import their compilers, so callers import their modules on first use.
"""
