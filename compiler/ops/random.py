"""Random numbers that follow from a seed and each element's place."""

from collections.abc import Sequence
from math import pi, prod
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, StrictInt
from tvm import ir, tirx

from tilewright.ir import TensorType, ValueType
from tilewright.ir.fields import FLOATS, AnyCase, Dimensions
from tilewright.ir.operator import Operator
from tilewright.ir.stages import At, Store, Tensors, flattened, load, numbered, stage
from tilewright.ops.arithmetic import approximations, trigonometry, wrapping

# Chris Wellons's 32-bit permutation "lowbias32": a shift and xor, then a product, in turn.
_SHIFTS, _FACTORS = (16, 15, 16), (0x7FEB352D, 0x846CA68B)
_GOLDEN = 0x9E3779B9
"""2^32 over the golden ratio, which spreads out the keys of neighbouring streams."""
_BITS = {"float32": 24, "float16": 11, "bfloat16": 8}
"""Of a fraction that the type holds exactly, and so does not round up to 1."""


class Random(Operator):
    """Gives random numbers, each a hash of the seed and of its place. Not for cryptography.

    Argument: `seed`, one `int32`. The same seed gives the same numbers on every target.
    """

    op = "random"
    arguments = ()
    computes = True
    dtypes = FLOATS

    shape: Dimensions
    """The output's shape."""
    distribution: Annotated[Literal["uniform", "normal"], AnyCase] = "uniform"
    """From 0 up to 1, or with a mean of 0 and a deviation of 1."""
    stream: Annotated[StrictInt, Field(ge=0, lt=2**32)] = 0
    """Each stream has numbers of its own for the same seed."""

    @classmethod
    def infer(cls, types: Sequence[ValueType], **keys: object) -> Self:
        return cls(**keys)

    def inputs(self) -> tuple[TensorType, ...]:
        return (TensorType("seed", (1,), "int32"),)

    def output(self) -> TensorType:
        return TensorType("output", self.shape, self.dtype)

    def _salt(self, draw: int) -> int:
        return (2 * self.stream + draw + 1) * _GOLDEN % 2**32

    def define(self, tensors: Tensors) -> Sequence[Store]:
        axes = numbered(self.shape)
        key = stage(axes, lambda at: _mixed(tensors["seed"](0)))
        spread = stage(axes, lambda at: _mixed(load(key, at) ^ _int32(flattened(axes, at))))

        def fraction(at: At, draw: int, bits: int) -> ir.Expr:
            salt = wrapping.add(tensors["seed"](0), _int32(self._salt(draw)))
            word = _mixed(load(spread, at) ^ salt)
            return (word & (2**bits - 1)).astype("float32") * 2.0**-bits

        if self.distribution == "uniform":
            bits = _BITS[self.dtype]
            return [Store(stage(axes, lambda at: fraction(at, 0, bits).astype(self.dtype)))]
        first = stage(axes, lambda at: 1.0 - fraction(at, 0, 24))
        half_angle = stage(axes, lambda at: (fraction(at, 1, 24) - 0.5) * (pi / 2))

        def normal(at: At) -> ir.Expr:
            """Box and Muller's transform, in which half a turn gives every sine."""
            radius = tirx.sqrt(tirx.abs(approximations.log(load(first, at))) * 8.0)
            sine, cosine = trigonometry.sine_and_cosine(load(half_angle, at))
            return (radius * sine * cosine).astype(self.dtype)

        return [Store(stage(axes, normal))]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        def mixed(x: np.ndarray) -> np.ndarray:
            for shift, factor in zip(_SHIFTS, (*_FACTORS, 1), strict=True):
                x = (x ^ (x >> shift)) * np.uint32(factor)
            return x

        shape, seed = self.output().resolve({}), arrays[0].astype(np.uint32)
        spread = mixed(mixed(seed) ^ np.arange(prod(shape), dtype=np.uint32).reshape(shape))
        first, second = (mixed(spread ^ (seed + np.uint32(self._salt(i)))) for i in (0, 1))
        if self.distribution == "uniform":
            return first / 2 ** _BITS[self.dtype] % 1
        return np.sqrt(-2 * np.log(1 - first / 2**24 % 1)) * np.sin(pi * (second / 2**24 % 1 - 0.5))


def _int32(x: ir.Expr | int) -> ir.Expr:
    if isinstance(x, int):
        return tirx.const((x + 2**31) % 2**32 - 2**31, "int32")
    return x.astype("int32")


def _mixed(x: ir.Expr) -> ir.Expr:
    for number, shift in enumerate(_SHIFTS):
        x = x ^ ((x >> shift) & (2 ** (32 - shift) - 1))
        x = wrapping.multiply(x, _int32(_FACTORS[number])) if number < len(_FACTORS) else x
    return x
