"""An operator's work as formulas in its run-time sizes, by which threads share it out.

Operators count their work only at given sizes, so a formula is a multiple of whichever likely
product keeps most nearly in proportion to that count.
"""

from collections.abc import Callable, Mapping, Sequence
from math import prod

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.sizes import Dim, resolved, typical_size
from tilewright.ir import TensorType
from tilewright.ops import Operator


def tensor_bytes(tensor: TensorType) -> Dim:
    return (prod(tensor.shape) * DTYPES[tensor.dtype].bits + 7) // 8


def multiply_adds(operator: Operator) -> Dim:
    output, inputs = prod(operator.output().shape), operator.inputs()
    extents = [size for tensor in inputs for size in tensor.shape if not isinstance(size, int)]
    products = [output, *(prod(t.shape) for t in inputs), *(output * size for size in extents)]
    return _fitted(operator, operator.multiply_adds, products)


def bytes_moved(operator: Operator) -> Dim:
    every = sum(map(tensor_bytes, operator.tensors()))
    return _fitted(operator, operator.bytes_moved, [every, prod(operator.output().shape)])


def _fitted(
    operator: Operator, count: Callable[[Mapping[str, int]], int], products: Sequence[Dim]
) -> Dim:
    if not (ranges := operator.size_ranges()):
        return count({})
    typical = {name: typical_size(bounds) for name, bounds in ranges.items()}
    samples = [(s, count(s)) for s in (typical, {name: high for name, (_, high) in ranges.items()})]

    def ratios(product: Dim) -> list[float]:
        return [max(work, 0) / max(resolved(product, sizes), 1) for sizes, work in samples]

    best = min(products, key=lambda product: (max(r := ratios(product)) + 1e-9) / (min(r) + 1e-9))
    return best * round(ratios(best)[-1])
