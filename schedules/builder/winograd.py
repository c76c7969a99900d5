"""Winograd's minimal filtering for 3×3 and 5×5 windows.

A tile of outputs is `Aᵀ[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]A`. Each transform is a few sparse matrices
to apply in turn, which shares the sums and differences that its rows have in common.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise, product

from tvm import ir, tirx

from tilewright.schedules.builder.backend import element_type, lane_count, wrapped
from tilewright.schedules.builder.ir_builder import IRBuilder

Matrix = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Transforms:
    inputs: Sequence[Matrix]
    weights: Sequence[Matrix]
    """Where this gives fewer points than `inputs` does, the last points share their weights."""
    outputs: Sequence[Matrix]
    divisor: int = 1
    """The outputs are this many times too large."""
    needs_outlier_test: bool = False
    """Whether inputs from outside an output's window enter its sum, to cancel there. In a 2×2
    tile none does: the points that both outputs use take only inputs that both windows hold."""

    @property
    def output_size(self) -> int:
        return len(self.outputs[-1])

    @property
    def taps(self) -> int:
        return len(self.weights[0][0])

    @property
    def input_size(self) -> int:
        return len(self.inputs[-1])

    @property
    def matrices(self) -> int:
        return len(self.weights[-1])

    @property
    def tap_matrices(self) -> list[int]:
        """The number of the matrix that holds each tap's own weights, for direct convolution.

        The transform leaves some taps as they are, and the others are stored after its matrices.
        Transforming back would lose zeros and signs, which decide what an infinity becomes.
        """
        (rows,) = self.weights
        kept = {
            row.index(1): i for i, row in enumerate(rows) if sum(map(abs, row)) == max(row) == 1
        }
        further = count(self.matrices**2)
        return [
            kept[y] * self.matrices + kept[x] if y in kept and x in kept else next(further)
            for y, x in product(range(self.taps), repeat=2)
        ]

    @property
    def plain_taps(self) -> list[tuple[int, ...]]:
        """The taps that are stored after the transformed matrices, in order."""
        taps = product(range(self.taps), repeat=2)
        return [t for t, at in zip(taps, self.tap_matrices, strict=True) if at >= self.matrices**2]


def _kept(*places: int) -> Matrix:
    """Rows that pass some of six values on."""
    return [[int(i == place) for i in range(6)] for place in places]


# fmt: off
_INPUTS_OF_2 = [[[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]]]
_OUTPUTS_OF_2 = [[[1, 1, 1, 0], [0, 1, -1, -1]]]

# All but one of the multiply-adds can overwrite their addend, which saves NEON a copy of it.
_DIFFERENCES_OF_4 = [[1, 0, -1, 0, 0, 0], [0, 0, -1, 0, 1, 0], [0, -1, 0, 1, 0, 0],
                     [0, 0, 0, -1, 0, 1], [0, 0, -4, 0, 1, 0], [0, -4, 0, 1, 0, 0]]
_LAST_INPUTS_OF_4 = [[0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 1, -1], [0, 1, 2, 0, 0, 0],
                     [0, 1, -2, 0, 0, 0], [0, 0, -4, 1, 0, 0]]
_OUTPUTS_OF_4 = [
    [[1, 0, 0, 0, 0, 0], [0, 1, 1, 0, 0, 0], [0, 1, -1, 0, 0, 0],
     [0, 0, 0, 1, 1, 0], [0, 0, 0, 1, -1, 0], [0, 0, 0, 0, 0, 1]],
    [[1, 1, 0, 1, 0, 0], [0, 0, 1, 0, 2, 0], [0, 1, 0, 4, 0, 0], [0, 0, 1, 0, 8, 1]],
]

# For a stride of 2 and 2×2 outputs, in floats or integers.
# The outer taps meet the even inputs as a window of 2, in 3 products. The middle one meets the odd.
STRIDED_TRANSFORMS = Transforms(
    inputs=[[[1, 0, -1, 0, 0], [0, 0, 1, 0, 0], [0, 0, -1, 0, 1],
             [0, 1, 0, 0, 0], [0, 0, 0, 1, 0]]],
    weights=[[[1, 0, 0], [1, 0, 1], [0, 0, 1], [0, 1, 0]]],
    outputs=[[[1, 1, 0, 1, 0], [0, 1, 1, 0, 1]]],
)

TRANSFORMS = {
    2: Transforms(
        _INPUTS_OF_2,
        [[[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]]],
        _OUTPUTS_OF_2,
    ),
    4: Transforms(
        [_DIFFERENCES_OF_4, [[1, 1 / 4, 0, 0, 0, 0], *_LAST_INPUTS_OF_4]],
        [[[1, 0, 0], [-1 / 6, -1 / 6, -1 / 6], [-1 / 6, 1 / 6, -1 / 6],
          [1 / 24, 1 / 12, 1 / 6], [1 / 24, -1 / 12, 1 / 6], [0, 0, 1]]],
        _OUTPUTS_OF_4,
        needs_outlier_test=True,
    ),
}
"""For floats and a stride of 1, by the size of an output tile."""

# For 5 taps, a stride of 1 and 2×2 outputs, in floats: the same 6 points as for 3 taps and 4.
FIVE_TAP_TRANSFORMS = Transforms(
    TRANSFORMS[4].inputs,
    [[[1, 0, 0, 0, 0],
      *([-(point**power) / 6 for power in range(5)] for point in (1, -1)),
      *([point**power / 24 for power in range(5)] for point in (2, -2)),
      [0, 0, 0, 0, 1]]],
    [_OUTPUTS_OF_4[0], [[1, 1, 0, 1, 0, 0], [0, 0, 1, 0, 2, 1]]],
)

# For float16, the points are 0, ±√½, ±√2 and ∞. Those above would make its errors 2.3 times larger.
_ROOT = 2**0.5
# Every multiply-add overwrites a value that is not needed again, which saves NEON a copy of it.
# That leaves the points' values scaled by 1, -√½, √2/3 and 1/3, which the weights undo.
_HALF_INPUTS: list[Matrix] = [
    [[1, 0, -2.5, 0, 1, 0], [0, 1, 0, -2.5, 0, 1], [0, 0, -2, 0, 1, 0],
     [0, -2, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0], [0, 1, 0, 0, 0, 0]],
    [*_kept(0, 1, 2, 3), [0, 0, 2 / 3, 0, 1, 0], [0, 0, 0, 2 / 3, 0, 1]],
    [*_kept(0, 1), [0, 0, 1, 1 / _ROOT, 0, 0], *_kept(3, 4), [0, 0, 0, 0, 1 / _ROOT, 1]],
    [*_kept(0, 2), [0, 0, -1 / _ROOT, 1, 0, 0], *_kept(5), [0, 0, 0, 0, 1, -1 / _ROOT], *_kept(1)],
]


def _half_transforms(taps: int, last_outputs: Matrix) -> Transforms:
    points = (1 / _ROOT, -1.5), (-1 / _ROOT, 1.5 / _ROOT), (_ROOT, 2 * _ROOT), (-_ROOT, 2)
    middle = ([point**power / divisor for power in range(taps)] for point, divisor in points)
    weights: Matrix = [[1] + [0] * (taps - 1), *middle, [0] * (taps - 1) + [1]]
    outputs: list[Matrix] = [_OUTPUTS_OF_4[0], [[1, 1, 0, 1, 0, 0], *last_outputs]]
    return Transforms(_HALF_INPUTS, [weights], outputs, needs_outlier_test=taps == 3)


HALF_TRANSFORMS = {
    2: TRANSFORMS[2],
    4: _half_transforms(3, [[0, 0, 1 / _ROOT, 0, _ROOT, 0], [0, 1 / 2, 0, 2, 0, 0],
                            [0, 0, _ROOT**-3, 0, _ROOT**3, 1]]),
}
HALF_FIVE_TAP_TRANSFORMS = _half_transforms(5, [[0, 0, 1 / _ROOT, 0, _ROOT, 1]])

INTEGER_TRANSFORMS = {
    2: Transforms(
        _INPUTS_OF_2, [[[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]], _OUTPUTS_OF_2, divisor=2**2
    ),
    4: Transforms(
        [_DIFFERENCES_OF_4, [[4, 1, 0, 0, 0, 0], *_LAST_INPUTS_OF_4]],
        [[[6, 0, 0], [-1, -1, -1], [-1, 1, -1], [1, 2, 4], [1, -2, 4], [0, 0, 6]]],
        [
            _OUTPUTS_OF_4[0],
            [[1, 0, 0, 0, 0, 0], [0, 4, 0, 0, 0, 0], [0, 0, 4, 0, 0, 0],
             [0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, 0, 0, 0, 4]],
            _OUTPUTS_OF_4[1],
        ],
        divisor=24**2,
    ),
}
"""A row of the inputs' transform adds up to at most 10, and of the weights' to 7. So 9-bit values
stay within int16 along both axes: 255·10² is 25,500."""
# fmt: on


def exact_range(divisor: int) -> int:
    """`exact_quotient` is right for quotients whose magnitude is below this."""
    return 2**31 // (divisor & -divisor)


def exact_quotient(ib: IRBuilder, multiple: ir.Expr, divisor: int) -> ir.Expr:
    """Divides int32 that may have wrapped around: an odd factor has an inverse modulo 2^32."""
    power = divisor & -divisor
    if power < divisor:
        inverse = (pow(divisor // power, -1, 2**32) + 2**31) % 2**32 - 2**31  # as an int32
        multiple = ib.bind(wrapped(tirx.Mul, multiple, tirx.const(inverse, "int32")))
    return ib.bind(multiple >> power.bit_length() - 1)


def transform(
    ib: IRBuilder, matrices: Sequence[Matrix], read: Callable[[int, int], ir.Expr]
) -> Iterator[tuple[int, int, ir.Expr]]:
    """Transforms a tile of vectors along both axes, yielding each row as it is ready."""
    places = range(len(matrices[0][0]))
    columns = [_apply(ib, matrices, [read(i, j) for i in places]) for j in places]
    for i, row in enumerate(zip(*columns, strict=True)):
        yield from ((i, j, value) for j, value in enumerate(_apply(ib, matrices, row)))


def streamed_transform(
    ib: IRBuilder, matrices: Sequence[Matrix], read: Callable[[int, int], ir.Expr]
) -> Iterator[tuple[int, int, ir.Expr]]:
    """`transform` in the order that holds the fewest values, as 36 outgrow the registers.

    It reads the even columns and then the odd, and computes each value as soon as it can.
    """
    places = range(len(matrices[0][0]))
    rows: list[list[dict[int, ir.Expr]]] = [
        [{} for _ in range(len(matrices) + 1)] for _ in matrices[-1]
    ]
    for j in (*places[::2], *places[:0:-1][len(places) % 2 :: 2]):
        column = _apply(ib, matrices, [read(i, j) for i in places])
        for i, (stages, value) in enumerate(zip(rows, column, strict=True)):
            stages[0][j] = value
            for matrix, (known, found) in zip(matrices, pairwise(stages), strict=True):
                for place, row in enumerate(matrix):
                    if place not in found and all(p in known for p, c in enumerate(row) if c):
                        found[place] = _dot(ib, row, known)
                        if found is stages[-1]:
                            yield i, place, found[place]


def _apply(
    ib: IRBuilder, matrices: Sequence[Matrix], values: Sequence[ir.Expr]
) -> Sequence[ir.Expr]:
    for matrix in matrices:
        values = [_dot(ib, row, dict(enumerate(values))) for row in matrix]
    return values


def _dot(ib: IRBuilder, row: Sequence[float], values: Mapping[int, ir.Expr]) -> ir.Expr:
    terms = [(c, values[place]) for place, c in enumerate(row) if c]
    (c, first), *rest = sorted(terms, key=lambda term: term[0] != 1)
    dtype = element_type(first)

    def factor(coefficient: float) -> ir.Expr:
        return ib.backend.splat(coefficient, dtype, lane_count(first))

    total = first if c == 1 else wrapped(tirx.Mul, first, factor(c))
    for c, value in rest:
        if abs(c) == 1 or not dtype.startswith("float"):
            term = value if abs(c) == 1 else wrapped(tirx.Mul, value, factor(abs(c)))
            total = wrapped(tirx.Add if c > 0 else tirx.Sub, total, term)
        else:
            total = ib.backend.multiply_add(value, factor(c), total)
    return ib.bind(total)
