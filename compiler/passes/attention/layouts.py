"""What a chain of reshapes, transposes and broadcasts comes to, as strides of a dense tensor.

Written out again, it is one transpose between two reshapes, which the planner can keep as a view.
The chain itself may need a copy: an exporter merges the batch with the heads, and splits it again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import gcd, prod

from tilewright.ir import Shape, Value, apply, dense
from tilewright.ir.fields import MAX_RANK
from tilewright.ops import Broadcast, Reshape, Transpose
from tilewright.ops.reshape import Run, merged_runs, reshaped
from tilewright.ops.transpose import transposed
from tilewright.passes.patterns import factor_of

_MAX_VIEWS = 32
"""In a chain. Any before those stay as they are."""


Axis = tuple[Run, ...]
"""Outermost first. An axis of size 1 has none."""


@dataclass(frozen=True)
class Layout:
    """`factor` times the elements of `root`, in some order."""

    root: Value
    axes: tuple[Axis, ...]
    factor: float = 1.0

    @classmethod
    def dense(cls, root: Value, factor: float = 1.0) -> "Layout":
        runs = map(Run, root.shape, dense(root.shape).strides)
        return cls(root, tuple((run,) * (run.size != 1) for run in runs), factor)

    @classmethod
    def of(
        cls,
        value: Value,
        takes_factors: bool = False,
        start: Callable[[Value], "Layout"] | None = None,
    ) -> "Layout":
        """`start` gives the layout of the value that the chain begins with."""
        chain: list[Value] = []
        while len(chain) < _MAX_VIEWS:
            scaled = factor_of(value) if takes_factors else None
            if not scaled and not isinstance(value.operator, Reshape | Transpose | Broadcast):
                break
            chain.append(value)
            value = scaled[0] if scaled else value.inputs[0]
        layout = (start or cls.dense)(value)
        for step in reversed(chain):
            if isinstance(step.operator, Transpose):
                layout = replace(layout, axes=tuple(layout.axes[i] for i in step.operator.axes))
            elif isinstance(step.operator, Broadcast):
                layout = layout.broadcast(step.shape)
            else:
                factor = scaled[1] if (scaled := factor_of(step)) else 1.0
                layout = replace(layout.reshaped(step.shape), factor=layout.factor * factor)
        return layout

    @property
    def shape(self) -> Shape:
        return tuple(prod(run.size for run in axis) for axis in self.axes)

    def flipped(self) -> "Layout":
        *outer, rows, columns = self.axes
        return replace(self, axes=(*outer, columns, rows))

    def broadcast(self, shape: Shape) -> "Layout":
        own = ((),) * (len(shape) - len(self.axes)) + self.axes
        pairs = zip(own, shape, strict=True)
        return replace(self, axes=tuple(a or (Run(n, 0),) * (n != 1) for a, n in pairs))

    def reshaped(self, shape: Shape) -> "Layout":
        """Where strides cannot say it, the root becomes the reshaped value."""
        runs, axes = merged_runs(run for axis in self.axes for run in axis), list[Axis]()
        for size in reversed(shape):
            axis: Axis = ()
            while size != 1 and runs:
                whole, stride = runs.pop()
                part = whole if size % whole == 0 else size if whole % size == 0 else None
                if part is None:
                    return self.dense(reshaped(self.value(), shape), self.factor)
                runs += [Run(whole // part, stride * part)] * (part != whole)
                axis, size = (Run(part, stride), *axis), size // part
            axes.insert(0, axis)
        result = replace(self, axes=tuple(axes))
        if runs or result.shape != shape or sum(max(len(axis), 1) for axis in axes) > MAX_RANK:
            return self.dense(reshaped(self.value(), shape), self.factor)
        return result

    def narrowed(self) -> "Layout":
        """With size 1 along the axes that only repeat."""
        return replace(self, axes=tuple(a * any(r.stride != 0 for r in a) for a in self.axes))

    @staticmethod
    def without_repeats(layouts: Sequence["Layout"], axis: int) -> list["Layout"]:
        """Keeps one of each group of neighbours along an axis that all of them repeat."""
        ends = [x.axes[axis][-1] if x.axes[axis] else Run(1, 0) for x in layouts]
        group = gcd(*(r.size if r.stride == 0 and isinstance(r.size, int) else 1 for r in ends))

        def cut(layout: Layout, last: Run) -> Layout:
            runs = layout.axes[axis][:-1] + (Run(last.size // group, 0),) * (last.size != group)
            return replace(layout, axes=(*layout.axes[:axis], runs, *layout.axes[axis + 1 :]))

        return [*map(cut, layouts, ends)] if group > 1 else [*layouts]

    def value(self) -> Value:
        """Without the factor."""
        runs = [run for axis in self.axes for run in axis or [Run(1, 0)]]
        if len(runs) > MAX_RANK:
            runs = [run for run in runs if run.size != 1]
        order: list[int] = []  # of the root's axes, innermost first
        while len(order) < sum(run.stride != 0 for run in runs):
            stride = prod(runs[i].size for i in order)
            order.append(next(i for i, run in enumerate(runs) if run.stride == stride))
        # An axis of size 1 stays in its place, so a root that has the right shape is used as it is.
        stored = [order.pop() if run.stride != 0 else i for i, run in enumerate(runs)]
        sizes = [runs[i].size if runs[i].stride != 0 else 1 for i in stored]
        value = transposed(reshaped(self.root, sizes), [*map(stored.index, range(len(runs)))])
        if (whole := tuple(run.size for run in runs)) != value.shape:
            value = apply(Broadcast, value, shape=whole, is_scalar=False, folds=False)
        return reshaped(value, self.shape)
