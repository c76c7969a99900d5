"""Gives the inputs of any test model run-time sizes, and runs it at sizes other than its own."""

import numpy as np

from tilewright.artifact.sizes import resolved
from tilewright.errors import Error

REACH = 3
"""How far a range goes each way."""


def opened(shapes, values):
    """The shapes and ranges that give each size among `values` a name. Equal sizes share one."""
    named = {key: [f"n{n}" if n in values else n for n in shape] for key, shape in shapes.items()}
    return named, {f"n{n}": (max(n - REACH, 1), n + REACH) for n in values}


def other_inputs(graph, arrays, rng, tries=20):
    """The same numbers over again, at other sizes that the graph takes, or else None."""
    for _ in range(tries):
        sizes = {n: int(n[1:]) + int(rng.integers(-REACH, REACH + 1)) for n in graph.sizes}
        shapes = [[resolved(n, sizes) for n in value.shape] for value in graph.inputs.values()]
        try:
            graph.sizes_of(shapes)
        except Error:
            continue
        if shapes != [list(array.shape) for array in arrays]:
            return [np.resize(array, shape) for array, shape in zip(arrays, shapes, strict=True)]
    return None


def results(graph, arrays):
    """Its outputs, or None if a check fails."""
    known = graph.evaluate(*arrays)
    is_bad = any(known[failed].any() for failed in graph.checks)
    return None if is_bad else [known[value] for value in graph.outputs.values()]
