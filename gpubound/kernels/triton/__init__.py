"""Triton kernels, for Torch and CuPy arrays on CUDA."""
