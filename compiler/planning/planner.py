"""Turns a network into a plan: arranges, compiles, then gives every block an address."""

import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from math import prod
from pathlib import Path

import numpy as np

from tilewright.errors import Error
from tilewright.graph import Network, TensorType, Value
from tilewright.lowering.layer import LayerCall
from tilewright.lowering.parallel import Progress
from tilewright.ops import Fused
from tilewright.ops.fields import MAX_SIZE
from tilewright.planning.arena import aligned, plan_arena
from tilewright.planning.kernels import BoundStep, compile_steps
from tilewright.planning.plan import ALIGNMENT, Bound, Launch, Layer, Place, Plan, Range, Result
from tilewright.planning.storage import Block, arrange
from tilewright.targets import Target

_SCRATCH_ALIGNMENT = 256  # what OpenCL kernels assume of `scratch_offset`


def plan_network(
    network: Network,
    target: Target,
    records: Path | None = None,
    progress: Progress | None = None,
    first_kernel: int = 0,
) -> Plan:
    """Kernels' symbols are numbered from `first_kernel`."""
    steps = compile_steps(network.name, arrange(network), target, records, progress, first_kernel)
    return plan_steps(network, steps, target)


def plan_steps(network: Network, steps: Sequence[BoundStep], target: Target) -> Plan:
    memory = _Memory(steps, is_opencl=target.gpu is not None)
    layers = tuple(layer for step in steps for layer in _layers(step, memory))
    if target.gpu and (size := max(memory.arena.size, len(memory.constants))) > MAX_SIZE:
        raise Error(f"the model needs a buffer of {size} bytes; accepted on OpenCL: {MAX_SIZE}")
    return Plan(
        name=network.name,
        inputs=_ports(network.inputs),
        outputs=_ports(network.outputs),
        kernels=tuple({id(step.kernel): step.kernel for step in steps}.values()),
        layers=layers,
        constants=bytes(memory.constants),
        constant_starts=tuple(memory.stored.values()),
        arena_bytes=memory.arena.size,
        live_bytes=memory.arena.live,
        scratch_bytes=0 if target.gpu else aligned(max(s.compiled.scratch_bytes for s in steps)),
    )


class _Memory:
    """Addresses. A constant is stored when a launch first needs it, and equal ones only once."""

    def __init__(self, steps: Sequence[BoundStep], is_opencl: bool) -> None:
        self._is_opencl = is_opencl
        self.constants = bytearray()
        self.stored: dict[bytes, int] = {}
        self._scratch = {
            id(step): Block(step.compiled.scratch_bytes + _SCRATCH_ALIGNMENT - ALIGNMENT)
            for step in steps
            if is_opencl and step.compiled.scratch_bytes
        }
        self.arena = plan_arena([[*self._arena_blocks(step)] for step in steps])

    def _arena_blocks(self, step: BoundStep) -> Iterator[Block]:
        for block, _ in step.memory.values():
            if block.port is None and block.data is None and block.nbytes:
                yield block
        if id(step) in self._scratch:
            yield self._scratch[id(step)]

    def place(self, block: Block, offset: int) -> Place:
        if block.port is not None:
            return Place("port", offset, block.port)
        if block.data is None:
            return Place("arena", self.arena.offsets[block] + offset)
        data = block.data.tobytes()
        start = self.stored.setdefault(sha256(data).digest(), len(self.constants))
        if start == len(self.constants):
            self.constants += data.ljust(aligned(len(data)), b"\0")
        return Place("constants", start + offset)

    def describe(self, step: BoundStep) -> str:
        def shown(block: Block) -> str:
            if block.port is not None:
                return f"port {block.port}"
            return f"{self.arena.offsets[block]}+{block.nbytes}"

        *inputs, output = (place.block for place in step.step.operands)
        return f"{', '.join(shown(b) for b in inputs if b.data is None)} -> {shown(output)}"

    def argument(self, step: BoundStep, name: str) -> Place | Bound | int:
        if bound := re.fullmatch(r"(begin|end)(\d)", name):
            return Bound(int(bound[2]), bound[1] == "end")
        if name == "scratch":
            return Place("arena" if self._is_opencl else "scratch")
        if name == "scratch_offset":
            return aligned(self.arena.offsets[self._scratch[id(step)]], _SCRATCH_ALIGNMENT)
        place = self.place(*step.memory[name.removesuffix("_block")])
        if name.endswith("_block"):
            return place.offset // ALIGNMENT
        return Place(place.region, 0, place.port) if self._is_opencl else place


def _layers(step: BoundStep, memory: _Memory) -> Iterator[Layer]:
    def launches(calls: Sequence[LayerCall]) -> tuple[Launch, ...]:
        return tuple(
            Launch(
                call.symbol,
                tuple(
                    memory.argument(step, a) if isinstance(a, str) else a for a in call.arguments
                ),
                call.groups,
                call.group_size,
            )
            for call in calls
        )

    operator, compiled, label = step.node.operator, step.compiled, step.step.value.label
    name = label.name if label else step.node.name
    if compiled.code.pack:
        yield Layer(name, "pack", 0, 2 * compiled.packed_bytes, (launches(compiled.code.pack),))
    sizes = (prod(t.resolve({})) * np.dtype(t.dtype).itemsize for t in operator.tensors())
    yield Layer(
        name,
        _summary(step),
        operator.multiply_adds({}),
        sum(sizes),
        (launches(compiled.code.run),),
        tuple(Range(axis.extent, axis.step) for axis in compiled.window),
        _result(step, memory),
        memory.describe(step),
    )


def _summary(step: BoundStep) -> str:
    operator = step.node.operator
    parts = [s.operator for s in operator.steps] if isinstance(operator, Fused) else [operator]
    words = []
    for part in parts:
        words.append(getattr(part, "function", part.op))
        words += {getattr(part, "activation", "none")} - {"none"}
    output = operator.output()
    shape = "x".join(map(str, output.shape))
    return f"{step.node.name}: {' + '.join(words)} -> {output.dtype} {shape}"


def _result(step: BoundStep, memory: _Memory) -> Result | None:
    value, place = step.step.value, step.step.operands[-1]
    if value.label is None:
        return None
    shape, view = value.shape or (1,), place.view
    axes = value.label.axes or range(len(shape))
    return Result(
        value.label.name,
        value.dtype,
        tuple(shape[axis] for axis in axes),
        tuple(view.strides[axis] for axis in axes),
        memory.place(place.block, view.offset * np.dtype(value.dtype).itemsize),
    )


def _ports(values: dict[str, Value]) -> tuple[TensorType, ...]:
    return tuple(TensorType(name, value.shape, value.dtype) for name, value in values.items())
