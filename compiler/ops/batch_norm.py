"""Batch normalisation, with statistics that were gathered in training."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, StrictInt
from tvm import ir, tirx

from tilewright.ir import TensorType
from tilewright.ir.fields import FLOATS, Real
from tilewright.ir.stages import Store, Tensors, numbered, stage_by_index
from tilewright.ops.base.tensor import AxisOperator

_PARAMETERS = ("scale", "bias", "mean", "variance")


class BatchNorm(AxisOperator):
    """Computes `(input - mean)·scale / sqrt(variance + epsilon) + bias`.

    Arguments: `input`, then `scale`, `bias`, `mean` and `variance`, with a number for each channel.
    """

    op = "batch_norm"
    computes = True
    dtypes = FLOATS

    axis: StrictInt = -1
    """The channels' axis. Negative ones count from the end."""
    epsilon: Annotated[Real, Field(ge=0)] = 1e-5
    """Added to the variance."""

    def inputs(self) -> tuple[TensorType, ...]:
        channels = (self.input[self.position],)
        parameters = (TensorType(name, channels, self.dtype) for name in _PARAMETERS)
        return *super().inputs(), *parameters

    def define(self, tensors: Tensors) -> Sequence[Store]:
        def result(*index: ir.Expr) -> ir.Expr:
            scale, bias, mean, variance = (
                tensors[name](index[self.position]).astype("float32") for name in _PARAMETERS
            )
            centred = tensors["input"](*index).astype("float32") - mean
            factor = scale / tirx.sqrt(variance + self.epsilon)
            return (centred * factor + bias).astype(self.dtype)

        return [Store(stage_by_index(numbered(self.input), result))]

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        x, scale, bias, mean, variance = (array.astype(np.float64) for array in arrays)
        x = (x.swapaxes(self.axis, -1) - mean) / np.sqrt(variance + self.epsilon) * scale + bias
        return x.swapaxes(self.axis, -1)

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        *others, variance = super().sample_inputs(rng, sizes)
        return [*others, (abs(variance) + 0.125).astype(self.dtype)]
