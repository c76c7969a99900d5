"""Rewrites of a graph, each of which leaves its outputs as they were.

- Integers: ONNX's dequantize, operator, quantize becomes one 8-bit operator.
- Tables: any pointwise operators on one 8-bit tensor and constant scalars, such as a SiLU, a
  hard-swish or the rescale before a concat, become one `lookup` with the same bits.
- Constants: whatever depends only on constants is computed at build time.
- Idioms: layer norm, GELU, SiLU and hard-swish that are written out in primitives become one
  operator each.
- Layout: every image is NHWC inside. Transposes cancel, and a first convolution of up to four
  channels reads NCHW in place.
- Folding: `space_to_batch`, convolution, `batch_to_space` becomes a dilated convolution. A pad
  joins the next window. Batch norm, and any constant scale or shift of each channel, joins the
  weights and bias of the layer before it, or else of the convolution after it.
- Fusion: activations, residual adds and other pointwise chains run in the kernel that produces
  their input.

`--precision` first widens the graph, so that passes see only float32, and narrows it just before
fusion. `passes/half_region.py` picks the values, `calibration.py` runs `--data`, and `ops/half.py`
gives each operator's float16 form.

`decisions.py` finds the floats that must keep their rounding. A pass that changes rounding is a
`RoundingPass`, which leaves those alone. Their operators get the key `exact`, which definitions and
`Space` obey. In TE, `rounded(x)` keeps a product out of a fused multiply-add.
"""

from collections.abc import Callable, Iterator

from tilewright.ir import Graph
from tilewright.ir.module import Precision
from tilewright.passes.activations import merge_activations
from tilewright.passes.affine import fold_affine
from tilewright.passes.attention import recognise_attention
from tilewright.passes.broadcasts import drop_broadcasts
from tilewright.passes.clamps import hoist_clamps
from tilewright.passes.compressed_weights import (
    halves_in_panels,
    keep_halves,
    keep_integers,
    narrow_streamed_weights,
    share_weights,
    tie_embeddings,
)
from tilewright.passes.concats import nest_concats
from tilewright.passes.constants import fold_constants
from tilewright.passes.decisions import Remark, RoundingPass, forgone_shortcuts, mark_exact
from tilewright.passes.dilation import restore_dilation
from tilewright.passes.duplicates import merge_duplicates
from tilewright.passes.fusion import fuse
from tilewright.passes.idioms import recognise_idioms
from tilewright.passes.input_affine import fold_input_affine
from tilewright.passes.integers import to_integers
from tilewright.passes.layout import to_channels_last
from tilewright.passes.lookups import hoist_lookups, tabulate
from tilewright.passes.padding import fold_padding
from tilewright.passes.precision import to_float32, to_halves
from tilewright.passes.reciprocals import multiply_by_reciprocals
from tilewright.passes.reshapes import sink_reshapes
from tilewright.passes.rotations import recognise_rotations
from tilewright.passes.volumes import flatten_volumes

PASSES: tuple[Callable[[Graph], Graph], ...] = (
    to_integers,
    keep_integers,
    fold_constants,
    tie_embeddings,
    share_weights,
    narrow_streamed_weights,
    tabulate,
    recognise_idioms,
    recognise_attention,
    recognise_rotations,
    merge_duplicates,
    drop_broadcasts,
    nest_concats,
    hoist_lookups,
    to_channels_last,
    sink_reshapes,
    merge_duplicates,
    tabulate,
    restore_dilation,
    fold_padding,
    fold_affine,
    multiply_by_reciprocals,
    fold_input_affine,
    hoist_clamps,
    mark_exact,
    merge_activations,
    flatten_volumes,
)
"""Those that `optimise` runs between widening and narrowing the floats."""


def optimise(
    graph: Graph, precision: Precision | None = None, widens_halves: bool = False
) -> Graph:
    """`widens_halves`: whether the target has no product of float16 that sums in float32."""
    graph = to_float32(graph) if precision else keep_halves(graph)
    for rewrite in PASSES:
        graph = rewrite(graph)
    if precision and precision.dtype != "float32":
        graph = to_halves(graph, precision)
    return fuse(halves_in_panels(graph) if widens_halves else graph)


def held_back(graph: Graph, precision: Precision | None = None) -> Iterator[Remark]:
    """The optimisations that `optimise` leaves out, because rounding would matter."""
    graph = to_float32(graph) if precision else keep_halves(graph)
    for rewrite in PASSES:
        if isinstance(rewrite, RoundingPass):
            yield from rewrite.run(graph)[1]
        elif rewrite is mark_exact:
            yield from forgone_shortcuts(graph)
        graph = rewrite(graph)
