"""Turns compiled kernels into a C library."""
