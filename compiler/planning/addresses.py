"""Gives every block an address: in a port, the arena, the state, the constants or the scratch."""

import re
from collections.abc import Iterator, Sequence
from math import prod

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.images import INPUT_TEXELS, TEXELS
from tilewright.artifact.sizes import Symbolic, highest
from tilewright.artifact.tensors import Place
from tilewright.ir import ALIGNMENT, Dim
from tilewright.planning.arena import aligned, plan_arena
from tilewright.planning.blocks import Block
from tilewright.planning.constants import Constants
from tilewright.planning.depth_first import Chain
from tilewright.planning.kernels import BoundStep
from tilewright.planning.side_buffers import SideBuffers
from tilewright.planning.storage import Step, extents

_SCRATCH_ALIGNMENT = 256  # what OpenCL kernels assume of `scratch_offset`


class Addresses:
    def __init__(self, chains: Sequence[Chain], constants: Constants, is_opencl: bool) -> None:
        self._is_opencl, self._constants = is_opencl, constants
        self._scratch = {
            id(step): Block(step.scratch_bytes + _SCRATCH_ALIGNMENT - ALIGNMENT)
            for chain in chains
            for step in chain.steps
            if is_opencl and step.scratch_bytes
        }
        uses = [[*self._arena_blocks(chain)] for chain in chains]
        _keep_over_scopes(uses, chains)
        if is_opencl:  # where the caller reads the flags after the run
            uses[-1] += {block for blocks in uses for block in blocks if block.holds_flags}
        self.sides = SideBuffers((step for chain in chains for step in chain.steps), uses)
        self.arena = plan_arena([[b for b in own if b not in self.sides.numbers] for own in uses])

    def _arena_blocks(self, chain: Chain) -> Iterator[Block]:
        banded = {step.step.operands[-1].block for step in chain.steps[:-1]}
        for step in chain.steps:
            for block, _ in step.memory.values():
                if block.is_in_arena and block.nbytes and block not in banded:
                    yield block
            if id(step) in self._scratch:
                yield self._scratch[id(step)]

    def place(self, block: Block, offset: Dim) -> Place:
        if block.port is not None:
            return Place("port", offset, block.port)
        if block.state_start is not None:
            return Place("state", block.state_start + offset)
        if block in self.sides.numbers:
            return Place("side", self.sides.offsets[block] + offset, self.sides.numbers[block])
        if block.data is None:  # one that is always empty has no place of its own
            return Place("arena", (self.arena.offsets[block] if block.nbytes else 0) + offset)
        start = self._constants.start(block)
        return Place("constants", start + offset, start)

    def argument(self, step: BoundStep, name: str) -> Place | Dim:
        """The value of one of a kernel's variables."""
        if name == "scratch":
            return Place("arena" if self._is_opencl else "scratch")
        if re.fullmatch(r"size\d+", name):
            return step.node.named(Symbolic.named(name))
        if name == TEXELS:
            return Place("texels")
        if name == INPUT_TEXELS:
            return Place("side_texels", 0, self.sides.numbers[step.step.operands[0].block])
        if name == "scratch_offset":
            return aligned(self.arena.offsets[self._scratch[id(step)]], _SCRATCH_ALIGNMENT)
        place = self.place(*step.memory[name.removesuffix("_block")])
        if name.endswith("_block"):
            return place.offset // ALIGNMENT
        return Place(place.region, 0, place.port) if self._is_opencl else place

    def describe(self, chain: Chain) -> str:
        inputs = [text for step in chain.steps for text in self._shown(step.step)[:-1] if text]
        return f"{', '.join(inputs)} -> {self._shown(chain.steps[-1].step)[-1]}"

    def _shown(self, step: Step) -> list[str]:
        """Where each tensor lies, or "" for a constant or a band."""
        texts = []
        for tensor, place in zip(step.operator.tensors(), step.operands, strict=True):
            block, start = place.block, self.arena.offsets.get(place.block)
            size = DTYPES[tensor.dtype].nbytes(highest(prod(tensor.shape)))
            part = "part of " * (size < block.nbytes)
            if block.port is not None:
                texts.append(f"{part}port {block.port}")
            elif block in self.sides.numbers:
                texts.append(f"{part}side buffer {self.sides.numbers[block]}")
            elif block.state_start is not None:
                texts.append(f"{part}state {block.state_start}+{block.nbytes}")
            else:
                texts.append("" if start is None else f"{part}{start}+{block.nbytes}")
        return texts


def _keep_over_scopes(uses: list[list[Block]], chains: Sequence[Chain]) -> None:
    """A scope's flag lasts as long as it does, and so does all that enters or leaves a loop."""
    for scope, (first, end) in extents([chain.steps[0].step for chain in chains]).items():
        kept = [scope.flag.block] if scope.flag else []
        if scope.counter:
            outside = {block for blocks in (*uses[:first], *uses[end:]) for block in blocks}
            kept += (block for blocks in uses[first:end] for block in blocks if block in outside)
        uses[first] += kept
        uses[end - 1] += kept


def band_buffers(chain: Chain) -> list[int]:
    """Where in the scratch each inner step's first row goes, and then the scratch's size.

    A kernel may load, and then ignore, elements next to those it needs, so each buffer has a row to
    spare on both sides, and at least the widest vector.
    """
    offsets, size = [], max(step.scratch_bytes for step in chain.steps)
    for i, link in enumerate(chain.links[:-1]):
        spare = aligned(link.row_bytes)
        offsets.append(aligned(size) + spare)
        size = offsets[-1] + chain.buffer_rows[i] * link.row_bytes + spare
    return [*offsets, aligned(size)]
