"""Applies a stage's formula to ZA's sums, and stores the results, without leaving streaming mode.

```text
read what is the same for every line
for each line of the tiles:     # a row of the output, or a column if those are what is contiguous
    output[line, :] = formula(ZA[line, :])
```
"""

from collections.abc import Sequence

from tvm import ir, tirx

from tilewright.schedules.analysis import Access, Axis, Int, Stage, Term
from tilewright.schedules.builder.backend import broadcast, lane_count
from tilewright.schedules.builder.formula import evaluate
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.sme.streaming import lanes_of
from tilewright.schedules.cpu.sme.za import ZaBuilder

# Streaming mode has no gathers, and the others need each lane's own position.
_UNSUPPORTED = frozenset({"axis", "gather", "loop", "mod", "floordiv", "floormod"})


def suits_streaming(formula: Term) -> bool:
    terms = formula.nodes()
    return not any(
        t.op in _UNSUPPORTED or (t.op == "look_up" and not t.value.of_bytes) for t in terms
    )


def lies_along(stage: Stage, axes: Sequence[Axis]) -> bool:
    """Whether the formula can be computed in vectors along the last axis, and on into the first."""
    if not suits_streaming(stage.value):
        return False

    def suits(access: Access, steps: tuple[int, ...]) -> bool:
        is_flat = len(axes) == 1 or access.is_flat(*axes)
        is_regular = axes[-1].extent == 1 or access.step(axes[-1]) in steps
        return is_flat and is_regular and axes[-1] not in access.guarded_axes()

    return suits(stage.output, (1,)) and all(suits(read, (0, 1)) for read in stage.reads)


class LineWriter:
    """For `count` elements along `axis`, in vectors with a lane for each word of `width` tiles."""

    def __init__(self, ib: ZaBuilder, axis: Axis, width: int, count: Int) -> None:
        self._ib, self._axis, self._count = ib, axis, count
        self._lanes = lanes_of("int32", width)
        self._known: dict[Term, ir.Expr] = {}

    def hoist(self, site: Site, formula: Term, lines: Sequence[Axis]) -> None:
        """Reads now whatever does not change along these axes."""
        for term in formula.nodes():
            is_read = term.op in ("read", "reread") and term.dtype != "bool"
            if is_read and term.value.axes().isdisjoint(lines):
                self._known[term] = self._read(site, term.value)

    def value(self, site: Site, formula: Term, known: dict[Term, ir.Expr]) -> ir.Expr:
        value = evaluate(
            self._ib, formula, lambda t: self._read(site, t.value), self._known | known
        )
        return broadcast(value, self._lanes)

    def write(self, site: Site, stage: Stage, total: ir.Expr, has_bias: bool = False) -> None:
        """`has_bias` says that the total was started from the read in `Stage.bias_add`."""
        totals = [term for term in stage.value.nodes() if term.op == "total"]
        totals += [stage.bias_add] if has_bias and stage.bias_add else []
        self.store(site, stage, {t: self._ib.backend.cast(total, t.dtype) for t in totals})

    def store(self, site: Site, stage: Stage, known: dict[Term, ir.Expr]) -> None:
        ib, backend, value = self._ib, self._ib.backend, self.value(site, stage.value, known)
        if element := site.element(stage.output, {}):
            row = element.row
            with ib.when(row.condition):
                stored = ib.bind(backend.cast(value, backend.storage_type(row.memory.dtype)))
                address = ib.address(row.memory, row.base + element.column)
                backend.store_first(ib, address, stored, self._count)

    def _read(self, site: Site, access: Access) -> ir.Expr:
        ib, element = self._ib, site.element(access, {})
        if element is None or access.step(self._axis) == 0:
            return site.read(access, [{}])
        row, dtype = element.row, ib.backend.storage_type(access.memory.dtype)
        address = ib.address(row.memory, row.base + element.column)
        if row.condition is True:
            return ib.backend.load_first(ib, address, dtype, self._lanes, self._count)
        count = tirx.Select(row.condition, ib.index(self._count), ib.index(0))
        value = ib.backend.load_first(ib, address, dtype, self._lanes, count)
        fill = broadcast(tirx.const(access.fill, dtype), lane_count(value))
        return ib.bind(tirx.Select(row.condition, value, fill))
