"""A model's variables, which become its state: the LSTMs' own tensors, and resources."""

from dataclasses import replace

import numpy as np

from tilewright.errors import Error
from tilewright.frontends.models import check_shape, quoted
from tilewright.frontends.tflite.file import Operation, Tensor
from tilewright.ir import Graph, Label, Value

RESOURCE_OPERATORS = "ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE"


def resource_name(handle: Operation) -> str:
    options = handle.options_of("VarHandle")
    parts = (
        part.decode(errors="replace") for part in (options.Container, options.SharedName) if part
    )
    return "/".join(parts) or "variable"


class Variables:
    def __init__(self) -> None:
        self._first: dict[str, Value] = {}
        self.current: dict[str, Value] = {}
        self.initial: dict[str, np.ndarray] = {}

    def read(self, name: str, like: Tensor | Value) -> Value:
        """`like` gives its type, unless it has been assigned one at the start."""
        if name not in self._first:
            typed = self.initial.get(name, like)
            check_shape(name, typed.shape)
            value = Value(typed.shape, str(typed.dtype), label=Label(name))
            self._first[name] = self.current[name] = value
        return self.current[name]

    def read_tensor(self, tensor: Tensor) -> Value:
        """LiteRT starts an int8 one from its zero point."""
        value = self.read(tensor.name, tensor)
        if tensor.dtype == "int8" and tensor.zero_points.any():
            self.initial[tensor.name] = tensor.zero_points[0].astype(tensor.dtype)
        return value

    def assign(self, name: str, value: Value) -> None:
        if (old := self.read(name, value)).type != value.type:
            types = " to ".join(f"{x.dtype} {list(x.shape)}" for x in (old, value))
            raise Error(f"it changes the variable {quoted(name)} from {types}")
        self.current[name] = value

    def start_from(self, assigned: "Variables") -> None:
        """Takes what the subgraph that runs only once has left in them."""
        for name, value in assigned.current.items():
            if value.data is None or name in self._first:
                raise Error(f"{quoted(name)} does not start as a constant")
            self.initial[name] = value.data

    def added_to(self, graph: Graph) -> Graph:
        state = {name: f"{name} (next)" for name in self._first}
        if shared := {*state, *state.values()} & {*graph.inputs, *graph.outputs}:
            raise Error(f"{quoted(min(shared))} is both a variable and an input or output")
        return replace(
            graph,
            inputs=graph.inputs | self._first,
            outputs=graph.outputs | {state[name]: self.current[name] for name in state},
            checks={},
            state=state,
            initial_state={name: array for name, array in self.initial.items() if name in state},
        )
