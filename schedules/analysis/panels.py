"""Reads a store whose only reduction is a `PanelProduct`."""

from collections.abc import Mapping, Sequence

from tvm import te, tirx

from tilewright.ir.stages import PANEL, PanelProduct
from tilewright.schedules.analysis.access import Access, Axis, Term
from tilewright.schedules.analysis.computation import Panels
from tilewright.schedules.analysis.indices import constant
from tilewright.schedules.analysis.inline import Inliner, Scope
from tilewright.schedules.analysis.recursion import Recursive
from tilewright.schedules.analysis.supported import Unsupported
from tilewright.schedules.analysis.tensors import BoundTensor


class PanelInliner(Inliner):
    """Leaves the product as the formula's total."""

    def __init__(
        self, tensors: Mapping[str, BoundTensor], index_dtype: str, product: PanelProduct
    ) -> None:
        super().__init__(tensors, index_dtype, {})
        self._product, self._total = product, Term("total", str(product.total.dtype))

    def _stage(self, source: te.Tensor, indices: Sequence[Term]) -> Recursive[Term]:
        if source.op.same_as(self._product.total.op):
            return self._total
        return (yield super()._stage(source, indices))

    def _reduce(self, reduction: tirx.Reduce, known: Scope) -> Recursive[Term]:
        raise Unsupported("a reduction besides its product with panels")

    def panels(self, axes: Sequence[Axis]) -> Panels:
        product, (*batch, rows, _) = self._product, axes
        length, (count, words) = int(product.a.shape[-1]), map(int, product.b.shape[-3:-1])
        blocks = -(-length // product.block)
        k, panel, lane = Axis("k", blocks * product.block), Axis("panel", count), Axis("n", PANEL)
        word, block = Axis("word", words), Axis("block", blocks)

        def at(*own: Axis) -> list[Term]:
            return [Term("axis", self.index_dtype, value=axis) for axis in (*batch, *own)]

        def weights(tensor: te.Tensor | None, row: Axis) -> Access | None:
            return None if tensor is None else self.access(tensor.op.name, at(panel, row, lane))

        is_inside = Term("lt", "bool", (at(k)[-1], constant(length, self.index_dtype)))
        guard = is_inside if k.extent > length else None
        a = self.access(product.a.op.name, at(rows, k), guard, 128 * (product.a.dtype == "uint8"))
        self.borders.clear()  # the padding is no part of a
        return Panels(
            *(k, panel, lane, word, block),
            a=a,
            b=self.access(product.b.op.name, at(panel, word, lane)),
            scale=weights(product.scale, block),
            zero_point=weights(product.zero_point, block),
            b_dtype=product.b_dtype,
            usual_zero_point=product.usual_zero_point,
            length=length,
            quantizes=product.quantizes,
            has_reduced_range=product.has_reduced_range,
            dtype=self._total.dtype,
        )
