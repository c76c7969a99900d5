"""What the readers of recurrent layers share."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.frontends.algebra import sliced, transposed, without_axes
from tilewright.ir import Value, apply
from tilewright.ops import Gemm
from tilewright.ops.base.recurrent import RecurrentOperator
from tilewright.ops.reshape import reshaped


class Results(NamedTuple):
    sequence: Value
    """`[steps, batch, directions, hidden]`."""
    states: list[Value]
    """`[batch, directions, hidden]`."""


def projected(x: Value, weights: Value, bias: Value | None, is_batch_major: bool) -> Value:
    """A recurrent operator's `input`, from a sequence and `[directions, columns, features]`."""
    directions, columns, features = weights.shape
    rows = reshaped(x, (x.shape[0] * x.shape[1], features))
    matrix = (directions * columns, features)
    addend = [reshaped(bias, matrix[:1])] if bias else []
    sums = apply(Gemm, rows, reshaped(weights, matrix), *addend, transpose_b=True)
    return time_major(reshaped(sums, (*x.shape[:2], directions, columns)), is_batch_major)


def time_major(x: Value, is_batch_major: bool) -> Value:
    """Also its own inverse."""
    return transposed(x, [1, 0, *range(2, len(x.shape))]) if is_batch_major else x


def recurrent(kind: type[RecurrentOperator], inputs: Sequence[Value], **keys: object) -> Results:
    whole, steps = apply(kind, *inputs, **keys), inputs[0].shape[0]
    rows = (sliced(whole, {0: slice(steps + i, steps + i + 1)}) for i in range(len(kind.states)))
    return Results(sliced(whole, {0: slice(0, steps)}), [without_axes(row, [0]) for row in rows])
