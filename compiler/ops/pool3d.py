"""Pooling along three axes."""

from collections.abc import Sequence
from typing import Annotated, Literal

from tilewright.ir import TensorType
from tilewright.ir.fields import AnyCase
from tilewright.ops.base.pooled import Pool
from tilewright.ops.base.pooling import PoolingOperator
from tilewright.ops.base.sliding import Side
from tilewright.ops.base.volume import VolumeOperator
from tilewright.ops.pool2d import Pool2d


class Pool3d(Pool, VolumeOperator):
    """As `pool2d`, in a volume.

    Argument: `input`.
    """

    op = "pool3d"

    rounding: Annotated[Literal["floor", "ceil"], AnyCase] = "floor"
    """Whether a last window that overhangs the padded image is dropped or kept."""

    def sides(self) -> Sequence[Side[PoolingOperator]]:
        return self.sides_as(Pool2d, rounding=self.rounding)

    def axis_names(self) -> Sequence[str]:
        return "batch", "z", "y", "x", "channel"

    def output(self) -> TensorType:
        return self.volume_type(self.input[4])
