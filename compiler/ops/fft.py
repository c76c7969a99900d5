"""The discrete Fourier transform, in Stockham's passes, which need no reordering at the end."""

from collections.abc import Sequence
from functools import reduce
from math import cos, pi, prod, sin
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, StrictBool, StrictInt
from tvm import ir, tirx

from tilewright.ir import Shape
from tilewright.ir.dim import known
from tilewright.ir.fields import FLOATS, fixed, refuse
from tilewright.ir.operator import Part
from tilewright.ir.stages import Index, Store, Tensors, numbered, stage_by_index
from tilewright.ops.base.tensor import AxisOperator

MAX_LENGTH = 1 << 20
"""The tables of its passes take about 10 bytes for each point."""
_RADICES = (7, 5, 3, 4, 2)


def radices(length: int) -> list[int] | None:
    """Of each pass. None if a prime factor is too large."""
    found = []
    for radix in _RADICES:
        while length > 1 and length % radix == 0:
            found.append(radix)
            length //= radix
    return (found or [1]) if length == 1 else None


class _Complex(NamedTuple):
    real: ir.Expr
    imaginary: ir.Expr


class Fft(AxisOperator):
    """Transforms complex numbers along an axis, as `numpy.fft.fft` does.

    Argument: `input`, whose last axis holds a real and an imaginary part, or only a real one. The
    output has both. The length's prime factors are at most 7.
    """

    op = "fft"
    computes = True
    takes_epilogue = False
    dtypes = FLOATS

    axis: StrictInt = -2
    """The axis to transform. Negative ones count from the end."""
    inverse: StrictBool = False
    """Whether to transform back, which also divides by the length."""
    step: Annotated[StrictInt, Field(ge=0)] | None = None
    """Runs only this one of its passes, counted from 0."""

    def check(self) -> None:
        super().check()
        if self.input[-1] not in (1, 2) or self.position == len(self.input) - 1:
            refuse("input", self.input, "its last axis is for the parts", "a last size of 1 or 2")
        if self.length > MAX_LENGTH or not radices(self.length):
            accepted = f"a product of 2, 3, 5 and 7, up to {MAX_LENGTH}"
            refuse("input", self.input, f"the length is {self.length}", accepted)
        if (self.step or 0) >= (count := len(self.radices)):
            refuse("step", self.step, f"there are {count} passes", f"0 to {count - 1}")
        if self.step is None:  # what lies between the passes is a spec's workspace
            for size in self.input:
                fixed("input", self.input, size, "without step, a size")

    @property
    def length(self) -> int:
        return fixed("input", self.input, self.input[self.position], "the length")

    @property
    def radices(self) -> list[int]:
        return radices(self.length) or []

    @property
    def tolerance(self) -> float:
        """Each pass rounds to the tensors' type."""
        return super().tolerance * (1 if self.step is not None else len(self.radices) ** 0.5)

    def output_shape(self) -> Shape:
        return *self.input[:-1], 2

    def parts(self) -> tuple[Part, ...]:
        if self.step is not None or (count := len(self.radices)) == 1:
            return ()
        names = ["input", *(f"pass{i}" for i in range(count - 1)), "output"]
        steps = (
            self.changed(step=i, input=self.output_shape() if i else self.input)
            for i in range(count)
        )
        return tuple(Part(step, (names[i],), names[i + 1]) for i, step in enumerate(steps))

    def _pass(self) -> tuple[int, int, int]:
        """It joins `radix` transforms of `done` points, `rest` times over."""
        done, radix = prod(self.radices[: self.step or 0]), self.radices[self.step or 0]
        return done, radix, self.length // (done * radix)

    def tables(self) -> dict[str, np.ndarray]:
        done, radix, _ = self._pass()
        if done == 1:
            return super().tables()
        angles = np.outer(range(1, radix), range(done)).ravel() * (2 * pi / (done * radix))
        parts = {"cosines": np.cos(angles), "sines": np.sin(angles if self.inverse else -angles)}
        return {f"{name}{done}": values.astype(np.float32) for name, values in parts.items()}

    def define(self, tensors: Tensors) -> Sequence[Store]:
        (done, radix, rest), axis = self._pass(), self.position
        axes = numbered([*self.input[:axis], done, rest, *self.input[axis + 1 : -1]])

        def point(index: Sequence[Index], number: int) -> _Complex:
            k, j = index[axis : axis + 2]
            place = *index[:axis], (k * radix + number) * rest + j, *index[axis + 2 :]
            parts = (
                tensors["input"](*place, i).astype("float32") for i in range(known(self.input[-1]))
            )
            a, b, *_ = *parts, tirx.const(0, "float32")
            if number == 0 or done == 1:
                return _Complex(a, b)
            c, s = (
                tensors[f"{name}{done}"]((number - 1) * done + k) for name in ("cosines", "sines")
            )
            return _Complex(a * c - b * s, a * s + b * c)

        def store(number: int, part: int) -> Store:
            def value(*index: Index) -> ir.Expr:
                results = _butterfly([point(index, i) for i in range(radix)])
                if self.inverse:
                    return (results[-number][part] * (1 / radix)).astype(self.dtype)
                return results[number][part].astype(self.dtype)

            def place(*index: Index) -> Sequence[Index]:
                k, j = index[axis : axis + 2]
                return *index[:axis], (number * done + k) * rest + j, *index[axis + 2 :], part

            return Store(stage_by_index(axes, value), place)

        return [store(number, part) for number in range(radix) for part in (0, 1)]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        x = np.moveaxis(arrays[0] @ np.array([1, 1j])[: arrays[0].shape[-1]], self.position, -1)
        transform = np.fft.ifft if self.inverse else np.fft.fft
        if self.step is None:
            x = transform(x)
        else:
            done, radix, rest = self._pass()
            turns = np.outer(range(done), range(radix))[..., None] / (done * radix)
            parts = x.reshape(-1, done, radix, rest) * np.exp(
                2j * pi * turns * (2 * self.inverse - 1)
            )
            x = transform(parts, axis=2).swapaxes(1, 2).reshape(x.shape)
        x = np.moveaxis(x, -1, self.position)
        return np.stack([x.real, x.imag], -1)


def _sum(x: _Complex, y: _Complex) -> _Complex:
    return _Complex(x.real + y.real, x.imaginary + y.imaginary)


def _difference(x: _Complex, y: _Complex) -> _Complex:
    return _Complex(x.real - y.real, x.imaginary - y.imaginary)


def _turned(x: _Complex, y: _Complex) -> tuple[_Complex, _Complex]:
    """x - iy and x + iy."""
    below = _Complex(x.real + y.imaginary, x.imaginary - y.real)
    return below, _Complex(x.real - y.imaginary, x.imaginary + y.real)


def _weighted(terms: Sequence[_Complex], weights: Sequence[float]) -> _Complex:
    first, *others = (_Complex(a * w, b * w) for (a, b), w in zip(terms, weights, strict=True))
    return reduce(_sum, others, first)


def _butterfly(x: Sequence[_Complex]) -> Sequence[_Complex]:
    """The transform of 2, 4 or an odd number of points. Results k and -k share their products."""
    if len(x) == 2:
        return _sum(*x), _difference(*x)
    if len(x) == 4:
        even, odd = _butterfly(x[::2]), _butterfly(x[1::2])
        (first, third), (second, fourth) = _butterfly([even[0], odd[0]]), _turned(even[1], odd[1])
        return first, second, third, fourth
    half = range(1, len(x) // 2 + 1)
    sums, differences = ([f(x[j], x[-j]) for j in half] for f in (_sum, _difference))
    results = [reduce(_sum, sums, x[0])] * len(x)
    for k in half:
        angles = [2 * pi * j * k / len(x) for j in half]
        real = _sum(x[0], _weighted(sums, [*map(cos, angles)]))
        results[k], results[-k] = _turned(real, _weighted(differences, [*map(sin, angles)]))
    return results
