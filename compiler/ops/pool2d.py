"""Pooling, with Arm NN's meaning."""

from collections.abc import Sequence

from tilewright.ir import TensorType
from tilewright.ops.base.pooled import Pool
from tilewright.ops.base.pooling import PoolingOperator
from tilewright.ops.base.sliding import Side


class Pool2d(Pool, PoolingOperator):
    """Reduces each window of each channel to one value, as Arm NN does.

    Argument: `input`. A last window that starts past the image is dropped, under either rounding.
    Padding never wins a maximum, and a window that holds only padding gives 0.
    """

    op = "pool2d"

    def sides(self) -> Sequence[Side[PoolingOperator]]:
        return Side(self, 0, "y"), Side(self, 1, "x")

    def axis_names(self) -> Sequence[str]:
        return self.arrange("batch", "y", "x", "channel")

    def output(self) -> TensorType:
        return self.image_type("output", self.batch, *self.output_plane(), self.depth)
