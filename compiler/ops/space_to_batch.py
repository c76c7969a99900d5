"""Space to batch: each position in a block becomes an image of its own.

In the methods here, axis 0 is the image's height and axis 1 its width.
"""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, StringConstraints
from tvm import ir, te, tirx

from tilewright.artifact.sizes import at_bounds
from tilewright.ir import Dim, Symbolic, TensorType
from tilewright.ir.conditions import Precondition, differ, multiple_needed
from tilewright.ir.dim import known, scaled
from tilewright.ir.fields import (
    MAX_SIZE,
    MAX_WINDOW,
    AnyCase,
    Count,
    Margins,
    Pair,
    fixed,
    refuse,
    sides,
)
from tilewright.ir.operator import Setting
from tilewright.ir.stages import (
    At,
    Index,
    Requirement,
    Store,
    Tensors,
    by_name,
    guarded,
    stage,
    within,
)
from tilewright.ops.base.image import ImageOperator
from tilewright.ops.references import numeric, windows

Multiple = Annotated[str, StringConstraints(pattern=r"^\w{1,64}( ?\* ?[1-9][0-9]{0,8})?$")]


class SpaceToBatch(ImageOperator):
    """Pads an image, and deals its pixels out to one smaller image for each position in a block.

    Output image `(sy·BW + sx)·N + n` holds `input[n, y·BH + sy - top, x·BW + sx - left]`. Padding
    is 0, or the zero point when quantized.

    Arguments: `input`, then each of `block` and `padding` that is `"runtime"`, as int32 in host
    memory. **Unlike the keys, these give the width first**, as in ACL: `block` is `[BW, BH]` and
    `padding` is `[[left, right], [top, bottom]]`. Each call checks them against `output`.
    """

    op = "space_to_batch"

    block: Annotated[Literal["runtime"] | Pair, AnyCase]
    """The block's height and width, or `"runtime"`."""
    padding: Annotated[Literal["valid", "runtime"] | Margins, AnyCase] = "valid"
    """None, one number for all sides, `[top, bottom, left, right]`, or `"runtime"`."""
    shape: tuple[Count | Multiple, Count, Count, Count] | None = Field(None, alias="output")
    """The output's shape, for `"runtime"`. With a run-time batch n, N is like `"n*4"`."""

    def check(self) -> None:
        super().check()
        if self.shape is not None:
            for side in self.plane:
                fixed("input", self.input, side, "where output is given, a side")
            self._check_shape(self.shape)
        elif self.block == "runtime" or self.padding == "runtime":
            refuse("output", None, 'block or padding is "runtime"', "the output's shape")
        elif any(differ(self._least(axis) % self.block[axis], 0) for axis in (0, 1)):
            reason = f"the padded input is {[self._least(0), self._least(1)]}"
            refuse("block", self.block, reason, "a block that divides it")
        self.check_reach(max(at_bounds(self._least(axis)) for axis in (0, 1)))

    def conditions(self) -> list[Precondition]:
        if self.shape is not None:
            return []
        return [n for a in (0, 1) for n in multiple_needed(self._least(a), int(self.block[a]))]

    def with_sizes(self, change: Callable[[Symbolic], Dim]) -> Self:
        new = super().with_sizes(change)
        if self.shape is None:
            return new
        is_fixed = isinstance(new.batch, int)
        batch = new.batch * self.area() if is_fixed else f"{new.batch}*{self.area()}"
        return new.model_copy(update={"shape": (batch, *self.shape[1:])})

    def _check_shape(self, shape: tuple[int | str, int, int, int]) -> None:
        if isinstance(self.batch, int):
            fits = isinstance(shape[0], int) and shape[0] % self.batch == 0
            accepted = f"a multiple of {self.batch}"
        else:
            fits = str(shape[0]).replace(" ", "").startswith(f"{self.batch}*")
            accepted = f'"{self.batch}*AREA", where AREA is the block\'s'
        if not fits:
            refuse("output", shape, f"the input's batch is {self.batch}", f"a batch of {accepted}")
        if shape[3 if self.layout == "NHWC" else 1] != self.channels:
            refuse("output", shape, f"the input has {self.channels} channels", "as many")
        if not self._possible_blocks():
            accepted = "the batch times the block's area, and the padded input divided by the block"
            refuse("output", shape, "no block and padding give it", accepted)

    def _margins(self, axis: int) -> tuple[int, int]:
        """The padding that is known now."""
        return (0, 0) if isinstance(self.padding, str) else sides(self.padding, axis)

    def _least(self, axis: int) -> Dim:
        return self.plane[axis] + sum(self._margins(axis))

    def _possible_blocks(self) -> list[tuple[int, int]]:
        def fits(axis: int, side: int) -> bool:
            extra = self.output_plane()[axis] * side - self._least(axis)
            most = MAX_SIZE - self._least(axis) if self.padding == "runtime" else 0
            return side <= MAX_WINDOW and 0 <= extra <= most

        area = self.area()
        heights = range(1, min(area, MAX_WINDOW) + 1) if self.block == "runtime" else self.block[:1]
        blocks = [(by, area // by) for by in heights if area % by == 0]
        return [
            b for b in blocks if fits(0, b[0]) and fits(1, b[1]) and self.block in ("runtime", b)
        ]

    def area(self) -> int:
        """How many output images each input image becomes."""
        if self.shape is None:
            return prod(map(int, self.block))
        if isinstance(self.shape[0], str):
            return int(self.shape[0].partition("*")[2])
        return self.shape[0] // known(self.input[0])

    def output_plane(self) -> tuple[Dim, Dim]:
        if self.shape is None:
            return self._least(0) // int(self.block[0]), self._least(1) // int(self.block[1])
        return self.unarrange((0, *self.shape[1:]))[1:3]

    def inputs(self) -> tuple[TensorType, ...]:
        block = TensorType("block", (2,), "int32", on_host=True)
        padding = TensorType("padding", (2, 2), "int32", on_host=True)
        return *super().inputs(), *(
            t for t in (block, padding) if getattr(self, t.name) == "runtime"
        )

    def settings(self) -> dict[str, Setting]:
        if self.shape is None:
            return {}
        block = self._possible_blocks()[0]
        bottom, right = (known(block[a] * self.output_plane()[a] - self.plane[a]) for a in (0, 1))
        return {
            "block": Setting("width, height", block[::-1]),
            "padding": Setting("left, right, top, bottom", (0, right, 0, bottom)),
        }

    def output(self) -> TensorType:
        batch = scaled(self.batch, self.area())
        return self.image_type("output", batch, *self.output_plane(), self.channels)

    def side(self, tensors: Tensors, axis: int) -> Index:
        """The block's extent. As in ACL, run-time tensors hold the width's values first."""
        return tensors["block"](1 - axis) if self.block == "runtime" else self.block[axis]

    def margins(self, tensors: Tensors, axis: int) -> tuple[Index, Index]:
        if self.padding == "runtime":
            return tensors["padding"](1 - axis, 0), tensors["padding"](1 - axis, 1)
        return self._margins(axis)

    def requirements(self, tensors: Tensors) -> Sequence[Requirement]:
        needs = [*super().requirements(tensors)]
        if "runtime" not in (self.block, self.padding):
            return needs
        # In 64 bits, so that no sum or product of two int32 can wrap around into a match.
        by, bx = (tirx.convert(self.side(tensors, axis)).astype("int64") for axis in (0, 1))
        if self.block == "runtime":
            message = f"block (width, height) must be positive, with an area of {self.area()}"
            needs.append(
                Requirement(tirx.all(by >= 1, bx >= 1, (by * bx).equal(self.area())), message)
            )
        for axis, (name, side) in enumerate([("height", by), ("width", bx)]):
            before, after = (tirx.convert(m).astype("int64") for m in self.margins(tensors, axis))
            padded, extent = before + after + self.plane[axis], self.output_plane()[axis]
            fits = tirx.all(
                te.min(before, after) >= 0, padded <= MAX_SIZE, padded.equal(side * extent)
            )
            message = (
                f"the input's {name}, {self.plane[axis]}, with padding of 0 or more must be "
                f"{extent} times the block's; block and padding give the width's values first"
            )
            needs.append(Requirement(fits, message))
        return needs

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        if "runtime" not in (self.block, self.padding):
            return super().sample_inputs(rng, sizes)
        blocks = self._possible_blocks()
        block = np.array(blocks[rng.integers(len(blocks))])
        extra = block * self.output_plane() - self.plane
        before = rng.integers(extra + 1)
        settings = {"block": block, "padding": np.stack([before, extra - before], axis=1)}
        image = super().sample_inputs(rng, sizes)[0]
        return [image, *(settings[t.name][::-1].astype(np.int32) for t in self.inputs()[1:])]

    def define(self, tensors: Tensors) -> Sequence[Store]:
        batch, (height, width) = tensors["input"].shape[0], self.output_plane()
        by, bx = self.side(tensors, 0), self.side(tensors, 1)
        runtime = self.block == "runtime"
        image = self.arrange_axes(
            {"batch": batch}, {"y": height}, {"x": width}, {"channel": self.channels}
        )
        axes = {**({"phase": self.area()} if runtime else {"sy": by, "sx": bx}), **image}

        def pixel(at: At) -> ir.Expr:
            sy, sx = (at.phase // bx, at.phase % bx) if runtime else (at.sy, at.sx)
            source, inside = [], []
            for axis, padded in enumerate([at.y * by + sy, at.x * bx + sx]):
                margins = self.margins(tensors, axis)
                source.append(padded - margins[0])
                possible = (not isinstance(margin, int) or margin > 0 for margin in margins)
                inside += within(source[axis], self.plane[axis], *possible)
            element = tensors["input"](*self.arrange(at.batch, source[0], source[1], at.channel))
            return guarded(inside, element, self.qparams("input").zero_point)

        def place(at: At) -> Sequence[ir.Expr]:
            phase = at.phase if runtime else at.sy * bx + at.sx
            return self.arrange(phase * batch + at.batch, at.y, at.x, at.channel)

        return [Store(stage(axes, pixel), by_name(axes, place))]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        image = windows.to_nhwc(self, arrays[0])
        by, bx = arrays[1][::-1] if self.block == "runtime" else self.block
        if self.padding == "runtime":
            borders = arrays[-1][::-1].tolist()
        else:
            borders = windows.borders(0 if self.padding == "valid" else self.padding)
        zero = self.qparams("input").zero_point
        padded = np.pad(image, [(0, 0), *borders, (0, 0)], constant_values=zero)
        images, height, width, channels = padded.shape
        cut = padded.reshape(images, height // by, by, width // bx, bx, channels)
        pieces = np.einsum("nyixjc->ijnyxc", cut)
        return numeric.widened(windows.from_nhwc(self, pieces.reshape(-1, *pieces.shape[3:])))
