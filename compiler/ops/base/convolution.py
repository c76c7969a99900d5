"""What the convolutions share: all but their weights' shape and their sum."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import StrictBool
from tvm import ir, te

from tilewright.ir import Shape, TensorType
from tilewright.ir.fields import Count, check_groups
from tilewright.ir.stages import At, Axes, Store, Tensors, by_name, load, stage
from tilewright.ops.base.sliding import DilatedOperator
from tilewright.ops.base.weighted import WeightedOperator


class FilterOperator(WeightedOperator):
    """Takes an input, its weights and perhaps a bias, as any convolution or its transpose does."""

    weights = "weights"

    bias: StrictBool = False
    """Whether a bias is added to each output channel."""

    @classmethod
    def shape_keys(cls, shapes: Sequence[Shape], keys: Mapping[str, Any]) -> dict[str, object]:
        image, weights, *bias = shapes
        kernel = weights[-2:] if keys.get("layout") == "NCHW" else weights[1 - len(image) : -1]
        return {"input": image, "kernel": kernel, "bias": bool(bias)}

    @abstractmethod
    def weights_shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def output_channel(self, at: At) -> ir.Expr: ...

    def inputs(self) -> tuple[TensorType, ...]:
        weights = TensorType("weights", self.weights_shape(), self.dtype)
        return *super().inputs(), weights, *[self.bias_type(self.output_channels())] * self.bias

    def results(
        self, tensors: Tensors, axes: Axes, window_sum: Callable[[At], ir.Expr]
    ) -> te.Tensor:
        """Each `window_sum`, with its bias and the epilogue."""
        total = stage(axes, window_sum)

        def result(at: At) -> ir.Expr:
            value, channel = load(total, at).astype(self.epilogue_dtype), self.output_channel(at)
            if self.bias:
                value += tensors["bias"](channel).astype(self.epilogue_dtype)
            return self.finish(value, tensors, channel)

        return stage(axes, result)


class GroupedOperator(FilterOperator):
    """Each filter reads all the channels of its group."""

    filters: Count
    """The number of output channels."""
    groups: Count = 1
    """Splits the channels and the filters into groups that do not mix."""

    def check_groups(self, channels: int) -> None:
        check_groups(self.groups, channels, "input channels")
        check_groups(self.groups, self.filters, "filters")

    def output_channels(self) -> int:
        return self.filters

    def channel_axes(self) -> Axes:
        return {"group": self.groups, "filter": self.filters // self.groups}

    def output_channel(self, at: At) -> ir.Expr:
        return at.group * (self.filters // self.groups) + at.filter


class Convolution(FilterOperator, DilatedOperator):
    def output(self) -> TensorType:
        return self.image_type("output", self.batch, *self.output_plane(), self.output_channels())

    def convolve(
        self, tensors: Tensors, channel_axes: Axes, window_sum: Callable[[At], ir.Expr]
    ) -> Store:
        """Stores each `window_sum`. The output's channel is made of `channel_axes`."""
        height, width = self.output_plane()
        batch = tensors["output"].shape[0]
        axes = self.arrange_axes({"batch": batch}, {"y": height}, {"x": width}, channel_axes)
        place = by_name(
            axes, lambda at: self.arrange(at.batch, at.y, at.x, self.output_channel(at))
        )
        return Store(self.results(tensors, axes, window_sum), place)
