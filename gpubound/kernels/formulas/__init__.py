"""Formulas that all implementations share, written once for arrays, Numba and Triton."""
