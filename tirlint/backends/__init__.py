"""Executing kernels: the interpreter, and source for C, NEON and CUDA with their runners."""
