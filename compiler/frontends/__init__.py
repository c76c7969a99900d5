"""Readers that turn a user's source into a graph."""

from tilewright.frontends.source import Source, read_source

__all__ = ["Source", "read_source"]
