"""What a user's operator is checked against."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache
from inspect import getsource

import cloudpickle
import numpy as np
import tvm
import tvm_ffi
from tvm import ir, te, tirx

from tilewright.artifact.dtypes import is_float
from tilewright.errors import Error
from tilewright.ops.references.numeric import widened
from tilewright.ops.user.definition import (
    DIVISIONS,
    Definition,
    Load,
    called,
    loads_in,
    restated,
    rewritten,
)
from tilewright.ops.user.mistakes import described

REFERENCE_RUNS: ContextVar[list[str]] = ContextVar("reference_runs")
"""Where the operators whose `Reference` is run are to be listed."""


def by_stock_tvm(definition: Definition, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The results of TVM's own build of the definition, with no schedule."""
    given = zip(arrays, definition.inputs, strict=True)
    inputs = [np.ascontiguousarray(x, s.dtype).reshape(s.shape or (1,)) for x, s in given]
    blanks = [np.zeros(stage.shape or (1,), stage.dtype) for stage in definition.results]
    tensors = [tvm.runtime.tensor(array) for array in (*inputs, *blanks)]
    _stock_kernel(definition)(*tensors)
    return [tensor.numpy() for tensor in tensors[len(inputs) :]]


@lru_cache(maxsize=64)  # a kernel is checked on several draws of its inputs
def _stock_kernel(definition: Definition) -> Callable:
    inputs = {s: te.placeholder(s.shape or (1,), s.dtype) for s in definition.inputs}
    tensors = restated(definition.stages, inputs, lambda _, body: _made_safe(body))
    arguments = [*inputs.values(), *(tensors[stage] for stage in definition.results)]
    try:
        return tvm.compile(te.create_prim_func(arguments), "llvm")
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[-1]
        raise Error(f"TVM cannot build the definition, so give a `reference`: {reason}") from None


def _made_safe(body: ir.Expr) -> ir.Expr:
    """It runs in this process, which a stray index or an integer division by zero would end."""

    def clamped(load: Load) -> ir.Expr:
        sized = zip(load.indices, load.stage.shape, strict=True)
        return load.stage.tensor(*(te.max(te.min(i.astype("int64"), n - 1), 0) for i, n in sized))

    def divided(node: ir.Expr) -> ir.Expr:
        if "int" not in (dtype := str(node.ty.dtype)) or not loads_in(node.b):
            return node
        return type(node)(
            node.a, tirx.Select(tirx.EQ(node.b, tirx.const(0, dtype)), tirx.const(1, dtype), node.b)
        )

    def spelt(call: ir.Call) -> ir.Expr:
        """TVM has no rule for fmod on a CPU."""
        if called(call) != "fmod":
            return call
        wide = (argument.astype("float32") for argument in call.args)
        return tirx.call_pure_extern("float32", "fmodf", *wide).astype(str(call.ty.dtype))

    rules = [(DIVISIONS, divided), (ir.Call, spelt)]
    body = tvm_ffi.structural_map(rewritten(body, {}, clamped), rules)
    return _plain(body) if isinstance(body, tirx.Reduce) else body


def _plain(reduce: tirx.Reduce) -> tirx.Reduce:
    """`create_prim_func` ignores `where` and `init`, so the combiner gets them as more terms."""
    if isinstance(reduce.condition, tirx.IntImm) and reduce.condition.value and not reduce.init:
        return reduce
    old = reduce.combiner
    is_first = tirx.all(*(tirx.EQ(loop.var, loop.dom.min) for loop in reduce.axis))
    extras = [reduce.condition.astype("int32"), is_first.astype("int32"), *reduce.init]
    unused, given = ([ir.Var("extra", extra.ty) for extra in extras] for _ in range(2))
    is_taken, starts, *inits = given
    pairs = zip(old.lhs, inits, strict=False)
    begun = {total: tirx.Select(starts > 0, init, total) for total, init in pairs}
    results = [
        rewritten(tirx.Select(is_taken > 0, result, total), begun)
        for result, total in zip(old.result, old.lhs, strict=True)
    ]
    identities = [*old.identity_element, *(tirx.const(0, str(extra.ty.dtype)) for extra in extras)]
    new = tirx.CommReducer([*old.lhs, *unused], [*old.rhs, *given], results + unused, identities)
    return tirx.Reduce(new, [*reduce.source, *extras], reduce.axis, tirx.const(True, "bool"), 0)


class Reference:
    """The user's NumPy function, with the keys to call it with."""

    def __init__(self, name: str, function: Callable, keys: Mapping[str, object]) -> None:
        self._name, self._function, self._keys = name, function, keys

    def __reduce__(self) -> tuple[Callable, tuple[bytes]]:
        """By value, since a worker cannot import a notebook, a script or a lambda."""
        try:
            return _loaded, (cloudpickle.dumps((self._name, self._function, self._keys)),)
        except Exception as error:  # whatever the objects that it uses raise
            raise Error(f"{self._name}'s reference cannot be sent to a worker: {error}") from None

    def source(self) -> str:
        """Its text, where Python has that."""
        try:
            return getsource(self._function)
        except (OSError, TypeError):
            return ""

    def results(self, definition: Definition, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        REFERENCE_RUNS.get([]).append(self._name)
        given = zip(arrays, definition.inputs, strict=True)
        inputs = [np.array(widened(x)).reshape(stage.shape) for x, stage in given]
        try:
            with np.errstate(all="ignore"):
                found = self._function(*inputs, **self._keys)
        except Exception as error:
            raise Error(f"{self._name}'s reference {described(error)}") from error
        wanted = definition.results
        is_several = isinstance(found, tuple) or (len(wanted) > 1 and isinstance(found, list))
        results = [*map(np.asarray, found if is_several else [found])]
        shapes = [
            list(x.shape or (1,)) if is_float(x.dtype) or x.dtype.kind in "iub" else str(x)
            for x in results
        ]
        if shapes != (needed := [list(stage.shape or (1,)) for stage in wanted]):
            raise Error(
                f"{self._name}'s reference gives {', '.join(map(str, shapes))}; "
                f"accepted: arrays of its results' shapes, {', '.join(map(str, needed))}"
            )
        return [np.atleast_1d(result) for result in results]


def _loaded(data: bytes) -> Reference:
    return Reference(*cloudpickle.loads(data))
