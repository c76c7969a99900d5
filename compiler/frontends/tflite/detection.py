"""Converters that rank elements and choose boxes. Places that no box fills hold zeros."""

from functools import partial

import numpy as np
from pydantic import BaseModel, PositiveFloat, ValidationError

from tilewright.errors import Error
from tilewright.frontends.algebra import (
    along,
    binary,
    broadcast,
    cast,
    concatenated,
    gathered_unchecked,
    reduced,
    scalar,
    select,
    sliced,
    transposed,
    unary,
)
from tilewright.frontends.ranking import best_boxes, just_under, top_k
from tilewright.frontends.tflite.call import Call, Converters, UnsupportedError
from tilewright.frontends.tflite.custom import keys_of
from tilewright.ir import Value, apply, constant
from tilewright.ir.dim import known
from tilewright.ir.fields import BYTES, Count
from tilewright.ops import Dequantize, Gather
from tilewright.ops.reshape import reshaped


def _top_k(call: Call) -> list[Value]:
    return top_k(call[0], call.integer(1), -1, call.operation.outputs[-1].dtype)


def _taken(x: Value, numbers: Value) -> Value:
    """The rows of `x` at a vector of numbers, and zeros for -1."""
    is_taken = along(binary("greater_equal", numbers, 0), 0, len(x.shape))
    return select(is_taken, gathered_unchecked(x, numbers, 0), 0)


def _count(numbers: Value) -> Value:
    return reduced("sum", cast(binary("greater_equal", numbers, 0), "int32"), [0])


def _suppression(has_scores: bool, call: Call) -> list[Value]:
    """A box is left out from the threshold of overlap on."""
    boxes, scores, limit = call.of_rank(0, 2), call.of_rank(1, 1), call.integer(2)
    overlap, threshold, *sigma = (call.known(i).item() for i in range(3, 5 + has_scores))
    if any(sigma):
        raise UnsupportedError("soft suppression")
    batch = reshaped(boxes, (1, *boxes.shape)), reshaped(scores, (1, 1, scores.size))
    numbers = reshaped(best_boxes(*batch, limit, just_under(overlap), threshold), (limit,))
    taken = [_taken(scores, numbers)] * has_scores
    return [binary("maximum", numbers, 0), *taken, reshaped(_count(numbers), ())]


class _Options(BaseModel):
    """Of TFLite_Detection_PostProcess."""

    max_detections: Count
    max_classes_per_detection: Count
    detections_per_class: Count = 100
    use_regular_nms: bool = False
    nms_score_threshold: float
    nms_iou_threshold: PositiveFloat
    num_classes: Count
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float


def _real(call: Call, number: int, rank: int) -> Value:
    call.require_type("float32", *BYTES, number=number)
    x = call.of_rank(number, rank)
    return apply(Dequantize, x, **call.quant(input=number)) if x.dtype in BYTES else x


def _decoded(encodings: Value, anchors: Value, options: _Options) -> Value:
    """Rows of two corners. Each coordinate is worked on as a row of its own, in whole vectors."""
    scales = np.array([[options.y_scale, options.x_scale, options.h_scale, options.w_scale]], "f4")
    steps = binary("divide", transposed(encodings, (1, 0)), constant(scales.T))
    (moves, growth), (middles, sizes) = (
        (sliced(x, {0: slice(2)}), sliced(x, {0: slice(2, 4)}))
        for x in (steps, transposed(anchors, (1, 0)))
    )
    centres = binary("add", binary("multiply", moves, sizes), middles)
    halves = binary("multiply", unary("exp", growth), binary("multiply", sizes, 0.5))
    corners = binary("subtract", centres, halves), binary("add", centres, halves)
    return transposed(concatenated(corners, 0), (1, 0))


def _suppressed(boxes: Value, scores: Value, limit: int, options: _Options) -> Value:
    """`scores` has a row for each class, and so has the result."""
    batch = reshaped(boxes, (1, *boxes.shape)), reshaped(scores, (1, *scores.shape))
    threshold = just_under(options.nms_score_threshold)
    numbers = best_boxes(*batch, limit, options.nms_iou_threshold, threshold)
    return reshaped(numbers, numbers.shape[1:])


def _by_best_class(boxes: Value, scores: Value, options: _Options) -> list[Value]:
    """One suppression, by each box's best score. A box has a row for each of its best classes."""
    limit = options.max_detections
    count = min(options.max_classes_per_detection, known(scores.shape[1]))
    best = reshaped(reduced("max", scores, [1]), (1, scores.shape[0]))
    numbers = reshaped(_suppressed(boxes, best, limit, options), (limit,))
    values, classes = top_k(_taken(scores, numbers), count, 1, "int32")
    classes = select(along(binary("greater_equal", numbers, 0), 0, 2), classes, 0)
    corners = broadcast(reshaped(_taken(boxes, numbers), (limit, 1, 4)), (limit, count, 4))
    rows = (
        _lengthened(x, 1, options.max_classes_per_detection) for x in (corners, classes, values)
    )
    return [*rows, _count(numbers)]


def _by_each_class(boxes: Value, scores: Value, options: _Options) -> list[Value]:
    """A suppression for each class, and then the best of all that are left."""
    scores = transposed(scores, (1, 0))
    limit = min(options.detections_per_class, options.max_detections, known(scores.shape[1]))
    numbers = _suppressed(boxes, scores, limit, options)
    values = apply(Gather, scores, numbers, axis=1, batch_axes=1)
    values = reshaped(select(binary("greater_equal", numbers, 0), values, -np.inf), (values.size,))
    values, places = top_k(values, min(options.max_detections, known(values.size)), 0, "int32")
    numbers = gathered_unchecked(reshaped(numbers, (numbers.size,)), places, 0)
    is_taken = binary("greater_equal", numbers, 0)
    columns = (select(is_taken, x, 0) for x in (binary("floor_divide", places, limit), values))
    length = options.max_detections * options.max_classes_per_detection
    rows = (_lengthened(x, 0, length) for x in (_taken(boxes, numbers), *columns))
    return [*rows, _count(numbers)]


def _lengthened(x: Value, axis: int, size: int) -> Value:
    if size == x.shape[axis]:
        return x
    shape = *x.shape[:axis], size - x.shape[axis], *x.shape[axis + 1 :]
    return concatenated([x, broadcast(scalar(0, x.dtype), shape)], axis)


def _post_process(call: Call) -> list[Value]:
    """Boxes, classes, scores and their count."""
    try:
        options = _Options.model_validate(keys_of(call.operation.custom_options))
    except ValidationError as error:
        raise Error(f"its option {error.errors()[0]['loc'][0]} is missing or not valid") from None
    encodings, scores, anchors = _real(call, 0, 3), _real(call, 1, 3), _real(call, 2, 2)
    count, background = anchors.shape[0], scores.shape[2] - options.num_classes
    if not encodings.shape[:2] == scores.shape[:2] == (1, count) or background not in (0, 1):
        raise Error(f"its inputs are not for one image, {count} anchors and its classes")
    encodings, scores = (reshaped(x, x.shape[1:]) for x in (encodings, scores))
    boxes = _decoded(sliced(encodings, {1: slice(4)}), anchors, options)
    choose = _by_each_class if options.use_regular_nms else _by_best_class
    boxes, *others, found = choose(boxes, sliced(scores, {1: slice(background, None)}), options)
    rows = (reshaped(cast(x, "float32"), (1, x.size)) for x in others)
    return [reshaped(boxes, (1, boxes.size // 4, 4)), *rows, cast(found, "float32")]


CONVERTERS: Converters = {
    "NON_MAX_SUPPRESSION_V4": partial(_suppression, False),
    "NON_MAX_SUPPRESSION_V5": partial(_suppression, True),
    "TOPK_V2": _top_k,
}
CUSTOM: Converters = {"TFLite_Detection_PostProcess": _post_process}
