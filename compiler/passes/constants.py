"""Computes at build time whatever depends only on constants."""

from tilewright.graph import Network
from tilewright.graph.network import folded


def fold_constants(network: Network) -> Network:
    return network.rewritten(lambda value, _: folded(value))
