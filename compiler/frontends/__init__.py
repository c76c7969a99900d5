"""Readers that turn what users have into a graph of kernels, or a network."""

from tilewright.frontends.source import Shapes, Source, read_source

__all__ = ["Shapes", "Source", "read_source"]
