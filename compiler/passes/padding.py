"""Folds a pad into the window that reads it."""

from math import inf

import numpy as np

from tilewright.artifact.sizes import ranges_of
from tilewright.ir import Graph, Value, reapply
from tilewright.ir.fields import FLOATS, MAX_WINDOW
from tilewright.ops import Pad, Pool2d, Unary
from tilewright.ops.base.activation import ActivatedOperator
from tilewright.ops.base.convolution import Convolution


def fold_padding(graph: Graph) -> Graph:
    return graph.rewritten(lambda value, _: _folded(value))


def _folded(value: Value) -> Value | None:
    window = value.operator
    if not isinstance(window, Convolution | Pool2d):
        return None
    padded, *others = value.inputs
    pad = padded.operator
    if not isinstance(pad, Pad) or pad.mode != "constant":
        return None
    batch, rows, columns, channels = (pad.padding[axis] for axis in window.unarrange((0, 1, 2, 3)))
    own = [*window.margins(0), *window.margins(1)]
    margins = [a + b for a, b in zip(own, [*rows, *columns], strict=True)]
    if any([*batch, *channels]) or ranges_of(margins) or max(margins) > MAX_WINDOW:
        return None
    keys: dict[str, object] = {"padding": margins}
    is_neutral = pad.fill == window.qparams("input").zero_point
    if isinstance(window, Pool2d):
        if window.kernel == "global" or window.rounding != "floor":
            return None
        if max(margins[:2]) >= window.span(0) or max(margins[2:]) >= window.span(1):
            return None
        if window.dilation != (1, 1):  # such a window can step over the whole image
            return None
        if window.kind == "max":
            is_neutral = pad.fill <= _lowest(padded.inputs[0])
        elif any(own) and not window.count_padding:
            return None
        else:
            keys["count_padding"] = True
    return reapply(window, padded.inputs[0], *others, **keys) if is_neutral else None


def _lowest(value: Value) -> float:
    """No element is below it. Keras pads a ReLU's result with zeros before it takes maxima."""
    if value.dtype not in FLOATS:
        return np.iinfo(value.dtype).min
    operator = value.operator
    bounds = operator.curve.bounds() if isinstance(operator, Unary | ActivatedOperator) else None
    return bounds[0] if bounds else -inf
