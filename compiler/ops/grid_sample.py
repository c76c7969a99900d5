"""Warping an image by a grid of positions."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Annotated, Literal

import numpy as np
from tvm import ir, te, tirx

from tilewright.ir import Dim, Shape
from tilewright.ir.conditions import Precondition, equal_sizes, needed
from tilewright.ir.dim import expression
from tilewright.ir.fields import FLOATS, AnyCase, Dimensions, refuse
from tilewright.ir.rounding import rounded
from tilewright.ir.stages import Index, Store, Tensors, numbered, stage_by_index
from tilewright.ops.arithmetic import approximations
from tilewright.ops.arithmetic.sampling import Weighted, blended, cubic_weights, limited
from tilewright.ops.base.resampling import MAX_SIDE
from tilewright.ops.base.tensor import TensorOperator
from tilewright.ops.references.filters import keys_cubic

_CUBIC_A = -0.75  # as in ONNX and PyTorch
_FAR = 2.0**22
"""Positions are limited to this, up to which float32 takes whole periods off them exactly."""


class GridSample(TensorOperator):
    """Samples an image or a volume at the positions in a grid, as ONNX's GridSample does.

    Arguments: `input` (`[N, H, W, C]` or `[N, D, H, W, C]`) and `grid`. The output has the grid's
    shape, with C for its last size. A position that is NaN counts as far before the image.
    """

    op = "grid_sample"
    arguments = ("input", "grid")
    computes = True
    dtypes = FLOATS

    grid: Dimensions
    """The grid's shape: N, any axes, and then 2 for x and y, or 3 for x, y and z."""
    mode: Annotated[Literal["linear", "nearest", "cubic"], AnyCase] = "linear"
    """`nearest` gives ties to the even pixel."""
    outside: Annotated[Literal["zeros", "border", "reflection"], AnyCase] = "zeros"
    """What lies around the image."""
    coordinates: Annotated[Literal["half_pixel", "align_corners", "pixels"], AnyCase] = "half_pixel"
    """Whether -1 and 1 are the image's edges or its outer pixels' centres, or positions count
    pixels."""

    def check(self) -> None:
        super().check()
        if len(self.input) not in (4, 5):
            refuse("input", self.input, f"it has {len(self.input)} axes", "4 or 5")
        if len(self.grid) < 2 or self.grid[-1] != len(self.input) - 2:
            accepted = f"a batch, any axes, and a last size of {len(self.input) - 2}"
            refuse("grid", self.grid, f"the input is {list(self.input)}", accepted)

    def conditions(self) -> list[Precondition]:
        limits = (needed(n, ">=", 1) + needed(n, "<=", MAX_SIDE) for n in self.input[1:-1])
        return equal_sizes(self.grid[:1], self.input[:1]) + [n for needs in limits for n in needs]

    def output_shape(self) -> Shape:
        return *self.grid[:-1], self.input[-1]

    def define(self, tensors: Tensors) -> Sequence[Store]:
        def element(*index: Index) -> ir.Expr:
            sides = enumerate(self.input[-2:0:-1])
            axes = [self._pixels(tensors["grid"](*index[:-1], i), side) for i, side in sides]
            total = blended(lambda *at: tensors["input"](index[0], *at, index[-1]), axes[::-1])
            return total.astype(self.dtype)

        return [Store(stage_by_index(numbered(self.output_shape()), element))]

    def _pixels(self, given: ir.Expr, side: Dim) -> list[Weighted]:
        """Along one axis."""
        x, size = given.astype("float32"), approximations.number(side)
        last, has_edges = expression(side - 1).astype("int32"), self.coordinates == "half_pixel"
        if has_edges:
            x = (rounded((x + 1.0) * size) - 1.0) * 0.5
        elif self.coordinates == "align_corners":
            # With a side of 1, `*` would fold the product to 0, though x may not be finite.
            x = rounded(tirx.Mul(x + 1.0, (size - 1.0) * 0.5))
        x = limited(x, -_FAR, _FAR)
        if self.outside == "reflection":
            period = (size if has_edges else te.max(size - 1.0, 1.0)) * 2.0
            x -= period * approximations.round(x * (1.0 / period))

        def pixel(index: ir.Expr, weight: ir.Expr | None = None) -> Weighted:
            if self.outside == "reflection":
                index = te.max(index, -int(has_edges) - index)
                index = te.min(index, 2 * last + int(has_edges) - index)
            inside = te.min(te.max(index, 0), last)
            return Weighted(
                inside, weight, tirx.EQ(inside, index) if self.outside == "zeros" else None
            )

        if self.mode == "nearest":
            return [pixel(approximations.round(x).astype("int32"))]
        whole = approximations.floor(x)
        fraction, first = x - whole, whole.astype("int32") - int(self.mode == "cubic")
        is_cubic = self.mode == "cubic"
        weights = cubic_weights(fraction, _CUBIC_A) if is_cubic else [1.0 - fraction, fraction]
        return [pixel(first + i, weight) for i, weight in enumerate(weights)]

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        image, grid = arrays[0].astype(np.float64), arrays[1].astype(np.float32)
        batch = np.arange(len(image)).reshape(-1, *[1] * (grid.ndim - 2))
        axes = [self._listed(grid[..., -1 - i], n) for i, n in enumerate(image.shape[1:-1])]
        total = np.zeros(())
        for corner in product(*axes):
            places, weights = zip(*corner, strict=True)
            is_inside = np.min(places, 0)[..., None] >= 0
            total = (
                total
                + np.where(is_inside, image[batch, *places], 0) * np.prod(weights, 0)[..., None]
            )
        return total

    def _listed(self, x: np.ndarray, size: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """For the reference: pixels, with -1 for a zero, and their weights."""
        scaled = {"half_pixel": ((x + 1) * size - 1) / 2, "align_corners": (x + 1) / 2 * (size - 1)}
        x = np.fmin(np.fmax(scaled.get(self.coordinates, x), -_FAR), _FAR).astype(np.float64)
        if self.mode == "nearest":
            pairs = [(np.rint(x), np.ones_like(x))]
        elif self.mode == "linear":
            pairs = [(p, 1 - abs(p - x)) for p in (np.floor(x), np.floor(x) + 1)]
        else:
            pairs = [
                (p, keys_cubic(abs(p - x), _CUBIC_A))
                for p in (np.floor(x) + i for i in (-1, 0, 1, 2))
            ]
        line = np.arange(size)
        if self.outside == "reflection":
            period = np.r_[line, line[::-1] if self.coordinates == "half_pixel" else line[-2:0:-1]]
            return [(period.take(p.astype(int) % len(period)), weight) for p, weight in pairs]
        line = np.pad(line, 1, "edge") if self.outside == "border" else np.r_[-1, line, -1]
        return [(line.take(p.astype(int) + 1, mode="clip"), weight) for p, weight in pairs]

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Some positions are outside the image, and a few are not finite."""
        image, grid = super().sample_inputs(rng, sizes)
        grid *= 1.25
        if self.coordinates == "pixels":
            grid = (grid + 1) * np.array(image.shape[-2:0:-1], self.dtype) / 2
        odd = rng.choice(np.array([np.nan, np.inf, -np.inf, 7.3, -6e4], self.dtype), grid.shape)
        return [image, np.where(rng.random(grid.shape) < 0.01, odd, grid)]
