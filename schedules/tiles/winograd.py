"""Winograd's minimal filtering: F(2×2, 3×3) and F(4×4, 3×3).

A square of outputs is `Aᵀ[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]A`. Each transform is a few sparse matrices
to apply in turn, which shares the sums and differences that its rows have in common.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tvm import ir

from tilewright.schedules.tiles.dialect import broadcast, lane_count
from tilewright.schedules.tiles.nest import Nest

Matrix = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Transforms:
    inputs: Sequence[Matrix]
    weights: Sequence[Matrix]
    outputs: Sequence[Matrix]


# fmt: off
TRANSFORMS = {
    2: Transforms(
        inputs=[[[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]]],
        weights=[[[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]]],
        outputs=[[[1, 1, 1, 0], [0, 1, -1, -1]]],
    ),
    4: Transforms(
        inputs=[
            [[4, 0, -5, 0, 1, 0], [0, 0, -4, 0, 1, 0], [0, -4, 0, 1, 0, 0],
             [0, 0, -1, 0, 1, 0], [0, -1, 0, 1, 0, 0], [0, 4, 0, -5, 0, 1]],
            [[1, 0, 0, 0, 0, 0], [0, 1, 1, 0, 0, 0], [0, 1, -1, 0, 0, 0],
             [0, 0, 0, 1, 2, 0], [0, 0, 0, 1, -2, 0], [0, 0, 0, 0, 0, 1]],
        ],
        weights=[
            [[1 / 4, 0, 0], [-1 / 6, -1 / 6, -1 / 6], [-1 / 6, 1 / 6, -1 / 6],
             [1 / 24, 1 / 12, 1 / 6], [1 / 24, -1 / 12, 1 / 6], [0, 0, 1]],
        ],
        outputs=[
            [[1, 0, 0, 0, 0, 0], [0, 1, 1, 0, 0, 0], [0, 1, -1, 0, 0, 0],
             [0, 0, 0, 1, 1, 0], [0, 0, 0, 1, -1, 0], [0, 0, 0, 0, 0, 1]],
            [[1, 1, 0, 1, 0, 0], [0, 0, 1, 0, 2, 0], [0, 1, 0, 4, 0, 0], [0, 0, 1, 0, 8, 1]],
        ],
    ),
}
"""By the side of the square of outputs."""
# fmt: on


def transform(
    nest: Nest, matrices: Sequence[Matrix], read: Callable[[int, int], ir.Expr]
) -> Iterator[tuple[int, int, ir.Expr]]:
    """Transforms a square of float32 vectors along both axes, yielding each row as it is ready."""
    side = range(len(matrices[0][0]))
    columns = [_apply(nest, matrices, [read(i, j) for i in side]) for j in side]
    for i, row in enumerate(zip(*columns, strict=True)):
        yield from ((i, j, value) for j, value in enumerate(_apply(nest, matrices, row)))


def _apply(nest: Nest, matrices: Sequence[Matrix], values: Sequence[ir.Expr]) -> Sequence[ir.Expr]:
    for matrix in matrices:
        values = [_dot(nest, row, values) for row in matrix]
    return values


def _dot(nest: Nest, row: Sequence[float], values: Sequence[ir.Expr]) -> ir.Expr:
    def factor(coefficient: float) -> ir.Expr:
        return broadcast(nest.dialect.constant(coefficient, "float32"), lane_count(values[0]))

    terms = [(c, value) for c, value in zip(row, values, strict=True) if c]
    (c, first), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = first if c == 1 else first * factor(c)
    for c, value in rest:
        if abs(c) == 1:
            total = total + value if c > 0 else total - value
        else:
            total = nest.dialect.multiply_add(value, factor(c), total)
    return nest.bind(total)
