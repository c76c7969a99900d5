"""Bounds on an OpenCL kernel's integers, from the size of its launch and its loops."""

import re

import tvm_ffi
from tvm import ir, sym, tirx

from tilewright.ir.dim import is_size
from tilewright.schedules.analysis.extents import least, most
from tilewright.schedules.opencl.kernel_builder import GROUP_ID
from tilewright.schedules.program import Function, Window

INT_MAX = 2**31 - 1

# Of the wrapper's variables, only the elements of a tensor that is `on_host` can be negative.
_GEOMETRY = re.compile(r"(begin|end|\w+_stride)\d+|\w+_(offset|block)")


def is_index(value: ir.Expr) -> bool:
    return isinstance(value.ty, ir.PrimType) and value.ty.dtype == "int32"


def is_condition(value: ir.Expr) -> bool:
    return value.ty.dtype == "bool"


def _is_affine(*values: ir.Expr) -> bool:
    """TVM's simplifier is safe on these: it would also fold floats, whatever NaN would do."""
    return all(
        _is_affine(value.a, value.b)
        if isinstance(value, tirx.Add | tirx.Sub | tirx.Mul)
        else isinstance(value, ir.Var | tirx.IntImm) and is_index(value)
        for value in values
    )


class Ranges:
    """They hold for every work-item, idle or not, since no branch's condition is used."""

    def __init__(self, function: Function, window: Window) -> None:
        self._analyzer = sym.Analyzer()
        spans = ((v.name, axis.extent) for axis, span in window.spans.items() for v in span)
        extents = {name: most(extent) for name, extent in spans}
        groups = tirx.const(0, "int32") + function.groups
        for variable in {*function.tir.params, *tirx.analysis.undefined_vars(groups)}:
            if is_size(variable):
                self._set(variable, least(variable), most(variable))
            elif _GEOMETRY.fullmatch(variable.name):
                self._set(variable, 0, extents.get(variable.name, INT_MAX))
        self._groups = min(self.of(groups)[1], INT_MAX)
        callbacks = [(tirx.Bind, self._bind), (tirx.For, self._loop)]
        tvm_ffi.structural_map(function.tir.body, callbacks, order="pre")

    def of(self, value: ir.Expr) -> tuple[int, int]:
        """The least and the greatest."""
        bound = self._analyzer.const_int_bound(value)
        return bound.min_value, bound.max_value

    def decided(self, function: tirx.PrimFunc) -> tirx.PrimFunc:
        """Without the tests and clamps that the bounds decide, as most of a whole window's.

        The other tests have their constants on one side, so that neighbours share the rest.
        """

        def compare(node: ir.Expr) -> ir.Expr:
            return self._analyzer.rewrite_simplify(node) if _is_affine(node.a, node.b) else node

        def clamp(node: tirx.Min | tirx.Max) -> ir.Expr:
            if is_index(node):
                for small, large in (node.a, node.b), (node.b, node.a):
                    if -INT_MAX < self.of(small)[1] <= self.of(large)[0] < INT_MAX:
                        return small if isinstance(node, tirx.Min) else large
            return node

        callbacks = [
            ((tirx.LT, tirx.LE, tirx.GT, tirx.GE), compare),
            ((tirx.Min, tirx.Max), clamp),
            (tirx.And, lambda node: tirx.all(node.a, node.b) if is_condition(node) else node),
        ]
        return function.with_body(tvm_ffi.structural_map(function.body, callbacks))

    def _set(self, variable: ir.Var, low: int, high: int) -> None:
        self._analyzer.update(variable, sym.ConstIntBound(low, max(low, high)), True)

    def _bind(self, bind: tirx.Bind) -> tirx.Stmt:
        if bind.var.name == GROUP_ID:
            self._set(bind.var, 0, self._groups - 1)
        elif is_index(bind.var):
            self._set(bind.var, *self.of(bind.value))
        return bind

    def _loop(self, loop: tirx.For) -> tirx.Stmt:
        self._set(loop.loop_var, self.of(loop.min)[0], self.of(loop.min + loop.extent)[1] - 1)
        return loop
