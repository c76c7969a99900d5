"""Finds room for the intermediates that OpenCL kernels read through images.

An image is undefined while a kernel writes its buffer, so they cannot lie in the arena. They go
into a few side buffers, such that no step writes the one that it reads as an image.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tilewright.artifact.images import INPUT_TEXELS
from tilewright.errors import Error
from tilewright.planning.arena import plan_arena
from tilewright.planning.blocks import Block
from tilewright.planning.kernels import BoundStep

MOST_SIDE_BUFFERS = 3  # two take turns along a chain, and a concatenation can need another


class SideBuffers:
    def __init__(self, steps: Iterable[BoundStep], uses: Sequence[Sequence[Block]]) -> None:
        """`uses` lists the blocks that each layer touches."""
        apart: dict[Block, list[Block]] = defaultdict(list)
        readers = [step.step.operands for step in steps if step.compiled.reads(INPUT_TEXELS)]
        for source, *_, result in readers:
            apart[source.block].append(result.block)
            apart[result.block].append(source.block)
        self.numbers: dict[Block, int] = {}
        """Which buffer each block is in."""
        for block in dict.fromkeys(source.block for source, *_ in readers):
            free = set(range(MOST_SIDE_BUFFERS)) - {self.numbers.get(b) for b in apart[block]}
            if not free:
                raise Error("too many layers around one tensor are tuned to `input_image`")
            self.numbers[block] = min(free)
        arenas = [
            plan_arena([[b for b in blocks if self.numbers.get(b) == number] for blocks in uses])
            for number in range(len(set(self.numbers.values())))
        ]
        self.offsets = {block: at for arena in arenas for block, at in arena.offsets.items()}
        self.sizes = tuple(arena.size for arena in arenas)
