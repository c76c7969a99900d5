"""Hides a function's vector values from TVM's arithmetic analyser.

The LLVM code generator substitutes each bound variable into the next binding, which takes
quadratic time on a chain of sums and exponential time on a chain of selects. A value that goes
through a one-element buffer stops that, and LLVM puts it straight back in a register.
"""

import tvm_ffi
from tvm import ir, tirx


def unbind_values(function: tirx.PrimFunc) -> tirx.PrimFunc:
    loads: dict[ir.Var, ir.Expr] = {}

    def store(bind: tirx.Bind) -> tirx.Stmt:
        variable = bind.var
        if not isinstance(variable.ty, ir.PrimType) or str(variable.ty.dtype) == "int64":
            return bind
        buffer = tirx.decl_buffer((1,), variable.ty, variable.name, scope="local", layout=None)
        loads[variable] = tirx.BufferLoad(buffer, [0])
        return tirx.SeqStmt([tirx.AllocBuffer(buffer), tirx.BufferStore(buffer, bind.value, [0])])

    callbacks = [(tirx.Bind, store), (ir.Var, lambda variable: loads.get(variable, variable))]
    return function.with_body(tvm_ffi.structural_map(function.body, callbacks))
