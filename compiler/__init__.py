"""Tilewright compiles neural-network kernels ahead of time into a small C library."""

from tilewright.errors import Error

__all__ = ["Error"]
