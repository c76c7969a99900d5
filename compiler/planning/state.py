"""Lays out the state, which the graphs of a library share by the names of their inputs."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from tilewright.artifact.sizes import highest, lowest
from tilewright.artifact.tensors import StateTensor
from tilewright.errors import Error
from tilewright.ir import Graph, Value, dense
from tilewright.ir.conditions import differ
from tilewright.planning.arena import aligned
from tilewright.planning.blocks import Block, Location


class State:
    def __init__(self, graphs: Collection[Graph]) -> None:
        uses: dict[str, list[Value]] = defaultdict(list)
        for graph in graphs:
            for name, output in graph.state.items():
                uses[name] += filter(None, [graph.inputs.get(name), graph.outputs.get(output)])
        initial = {name: data for graph in graphs for name, data in graph.initial_state.items()}
        self.tensors: list[StateTensor] = []
        self.places: dict[str, Location] = {}
        self.nbytes = 0
        for name, values in uses.items():
            _check_alike(name, values)
            axes = [*zip(*(value.shape for value in values), strict=True)]
            least = tuple(max(min(map(lowest, sizes)), 0) for sizes in axes)
            most = tuple(max(map(highest, sizes)) for sizes in axes)
            pattern = _pattern(np.asarray(initial.get(name, 0), values[0].dtype), most)
            tensor = StateTensor(name, values[0].dtype, least, most, self.nbytes, pattern)
            self.tensors.append(tensor)
            self.places[name] = Location(
                Block(tensor.nbytes, state_start=tensor.start), dense(most)
            )
            self.nbytes += aligned(max(tensor.nbytes, 1))


def _pattern(data: np.ndarray, shape: tuple[int, ...]) -> str:
    first = data.reshape(-1)[:1].tobytes()
    if data.tobytes() != first * data.size:
        return np.broadcast_to(data, shape).tobytes().hex()
    return first.hex() if any(first) else ""


def _check_alike(name: str, values: list[Value]) -> None:
    first = values[0]
    for value in values:
        fixed = [p for p in zip(first.shape, value.shape, strict=False) if {*map(type, p)} == {int}]
        is_alike = (first.dtype, len(first.shape)) == (value.dtype, len(value.shape))
        if not is_alike or any(differ(*pair) for pair in fixed):
            raise Error(
                f"the state {name!r} is both {first.dtype} {list(first.shape)} and {value.dtype} "
                f"{list(value.shape)}; accepted: one type, and shapes that differ only in "
                "run-time sizes"
            )
