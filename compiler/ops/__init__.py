"""The operators, one to a file."""

from tilewright.ir.operator import REGISTRY, Operator
from tilewright.ops.arg_max import ArgMax
from tilewright.ops.arg_max_pool2d import ArgMaxPool2d
from tilewright.ops.attention import Attention
from tilewright.ops.batch_norm import BatchNorm
from tilewright.ops.batch_to_space import BatchToSpace
from tilewright.ops.binary import Binary
from tilewright.ops.broadcast import Broadcast
from tilewright.ops.cast import Cast
from tilewright.ops.compressed_gather import CompressedGather
from tilewright.ops.compressed_gemm import CompressedGemm
from tilewright.ops.concat import Concat
from tilewright.ops.conv2d import Conv2d
from tilewright.ops.conv3d import Conv3d
from tilewright.ops.cumulative_sum import CumulativeSum
from tilewright.ops.depth_space import DepthToSpace, SpaceToDepth
from tilewright.ops.depthwise_conv2d import DepthwiseConv2d
from tilewright.ops.fft import Fft
from tilewright.ops.fused import Fused
from tilewright.ops.gather import Gather, GatherNd
from tilewright.ops.gemm import Gemm
from tilewright.ops.gemm_reshape import GemmReshapeLhs, GemmReshapeRhs
from tilewright.ops.grid_sample import GridSample
from tilewright.ops.gru import Gru
from tilewright.ops.im2col import Im2Col
from tilewright.ops.layer_norm import LayerNorm
from tilewright.ops.lookup import Lookup
from tilewright.ops.lstm import Lstm
from tilewright.ops.non_max_suppression import NonMaxSuppression
from tilewright.ops.pad import Pad
from tilewright.ops.pool2d import Pool2d
from tilewright.ops.pool3d import Pool3d
from tilewright.ops.quantize import Dequantize, Quantize
from tilewright.ops.quantize_by import QuantizeBy
from tilewright.ops.quantized_lstm import QuantizedLstm
from tilewright.ops.random import Random
from tilewright.ops.range import Range, Sizes
from tilewright.ops.reduce import Reduce
from tilewright.ops.resample import Resample
from tilewright.ops.reshape import Reshape
from tilewright.ops.resize import Resize
from tilewright.ops.resize_frame import ResizeFrame
from tilewright.ops.rnn import Rnn
from tilewright.ops.roi_align import RoiAlign
from tilewright.ops.scatter import Scatter, ScatterNd
from tilewright.ops.select import Select
from tilewright.ops.slice import Slice
from tilewright.ops.softmax import Softmax
from tilewright.ops.space_to_batch import SpaceToBatch
from tilewright.ops.split import Split, Unstack
from tilewright.ops.stack import Stack
from tilewright.ops.top_k import TopK
from tilewright.ops.transpose import Transpose
from tilewright.ops.transposed_conv2d import TransposedConv2d
from tilewright.ops.triangle import Triangle
from tilewright.ops.unary import Unary

OPERATORS = {op: kind for op, kind in sorted(REGISTRY.items()) if isinstance(kind, type)}
"""The built-in ones."""
