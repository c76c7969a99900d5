"""The operators, one to a file."""

from tilewright.ops.depthwise_conv2d import DepthwiseConv2d
from tilewright.ops.gemm import Gemm
from tilewright.ops.operator import Operator

OPERATORS: dict[str, type[Operator]] = {kind.op: kind for kind in (Gemm, DepthwiseConv2d)}

__all__ = ["OPERATORS", "DepthwiseConv2d", "Gemm", "Operator"]
