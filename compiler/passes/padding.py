"""Folds a pad into the window that reads it."""

from math import inf

import numpy as np

from tilewright.graph import Network, Value, apply
from tilewright.ops import Pad, Pool2d
from tilewright.ops.convolution import Convolution
from tilewright.ops.fields import MAX_WINDOW


def fold_padding(network: Network) -> Network:
    return network.rewritten(lambda value, _: _folded(value))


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
    if any([*batch, *channels]) or max(margins) > MAX_WINDOW:
        return None
    keys: dict[str, object] = {"input": pad.input, "padding": margins}
    outside: float = window.encoding("input").zero_point
    if isinstance(window, Pool2d):
        is_inside = max(margins[:2]) < window.span(0) and max(margins[2:]) < window.span(1)
        if window.kernel == "global" or window.rounding != "floor" or not is_inside:
            return None
        if window.kind == "max":
            outside = np.iinfo(window.dtype).min if window.quantized else -inf
        elif any(own) and not window.count_padding:
            return None
        else:
            keys["count_padding"] = True
    if pad.fill != outside:
        return None
    return apply(window.changed(**keys), padded.inputs[0], *others)
