"""A TE program as data, which can be hashed and sent to a worker without the code that made it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from math import prod
from typing import NamedTuple, Self

import tvm_ffi
from tvm import ir, te, tirx

from tilewright.errors import Error
from tilewright.ir.order import in_order

DIVISIONS = tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod


class Stage(NamedTuple):
    """A TE tensor, in a form that can be a key: `==` on tensors may build an expression."""

    op: te.tensor.Operation
    value_index: int

    @classmethod
    def of(cls, tensor: te.Tensor) -> Self:
        return cls(tensor.op, int(tensor.value_index))

    @property
    def tensor(self) -> te.Tensor:
        return self.op.output(self.value_index)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.tensor.shape))

    @property
    def dtype(self) -> str:
        return str(self.tensor.dtype)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_input(self) -> bool:
        return isinstance(self.op, te.PlaceholderOp)

    @property
    def body(self) -> ir.Expr:
        return self.op.body[self.value_index]

    @property
    def is_reduction(self) -> bool:
        return not self.is_input and isinstance(self.body, tirx.Reduce)

    @property
    def variables(self) -> list[ir.Var]:
        return [loop.var for loop in self.op.axis]

    def sources(self) -> list["Stage"]:
        """What it reads, if it is a `te.compute`."""
        return [load.stage for load in self.loads()] if isinstance(self.op, te.ComputeOp) else []

    def loads(self) -> list["Load"]:
        return [] if self.is_input else loads_in(self.body)


class Load(NamedTuple):
    stage: Stage
    indices: tuple[ir.Expr, ...]


def called(expr: ir.Expr) -> str:
    """The name of the intrinsic, or nothing if the expression is no call."""
    return expr.op.name.partition(".")[2] if isinstance(expr, ir.Call) else ""


def as_load(expr: ir.Expr) -> Load | None:
    is_load = called(expr) == "tensor_load"
    return Load(Stage.of(expr.args[0]), tuple(expr.args[1:])) if is_load else None


def nodes_in(expr: ir.Expr) -> list[ir.Expr]:
    """Every occurrence of a subexpression, each after its operands."""
    found: list[ir.Expr] = []
    tvm_ffi.structural_walk(expr, [(ir.Expr, found.append)])
    return found


def loads_in(expr: ir.Expr) -> list[Load]:
    return [load for node in nodes_in(expr) if (load := as_load(node))]


def rewritten(
    expr: ir.Expr,
    variables: Mapping[ir.Var, ir.Expr],
    load: Callable[[Load], ir.Expr] | None = None,
) -> ir.Expr:
    """With other values for some variables and, given `load`, for the elements that it reads."""

    def call(node: ir.Call) -> ir.Expr:
        return load(found) if load and (found := as_load(node)) else node

    return tvm_ffi.structural_map(expr, [(ir.Var, lambda v: variables.get(v, v)), (ir.Call, call)])


class Definition:
    """Placeholders, and the tensors that `te.compute` makes of them."""

    def __init__(self, inputs: Sequence[te.Tensor], results: Sequence[te.Tensor]) -> None:
        self._tensors = [[*inputs], [*results]]
        self.inputs, self.results = ([*map(Stage.of, tensors)] for tensors in self._tensors)

    def __reduce__(self) -> tuple[Callable, tuple[str]]:
        return _loaded, (self._text,)

    @cached_property
    def _text(self) -> str:
        return ir.save_json(self._tensors)

    @cached_property
    def digest(self) -> str:
        return sha256(self._text.encode()).hexdigest()

    @cached_property
    def stages(self) -> list[Stage]:
        """What the results are computed by, each after what it reads."""
        return [s for s in in_order(self.results, Stage.sources) if s not in self.inputs]

    def check(self) -> None:
        """Refuses what cannot be split into kernels. Schedules check the formulas."""
        for stage in self.stages:
            name = repr(str(stage.op.name))
            if stage.is_input:
                raise Error(f"it reads the placeholder {name}, which is not one of its arguments")
            if not isinstance(stage.op, te.ComputeOp):
                kind = type(stage.op).__name__.removesuffix("Op").lower()
                raise Error(f"its stage {name} is a te.{kind}; accepted: te.compute")
            sizes = stage.tensor.shape
            if not all(isinstance(size, tirx.IntImm) and int(size) > 0 for size in sizes):
                shape = f"[{', '.join(map(str, sizes))}]"
                raise Error(f"its stage {name} has shape {shape}; accepted: constants from 1")


def _loaded(text: str) -> Definition:
    return Definition(*ir.load_json(text))


def restated(
    stages: Sequence[Stage],
    sources: Mapping[Stage, te.Tensor],
    edit: Callable[[Stage, ir.Expr], ir.Expr],
) -> dict[Stage, te.Tensor]:
    """The same stages, reading other `sources`, and with each one's body as `edit` gives it.

    Axes are named by their places, and a scalar gets one axis.
    """
    new: dict[Stage, te.Tensor] = dict(sources)

    def element(load: Load) -> ir.Expr:
        tensor: te.Tensor = new[load.stage]
        return tensor(*(load.indices or [0] * tensor.ndim))

    def restate(stage: Stage) -> te.Tensor:
        def value(*index: ir.Var) -> ir.Expr | list[ir.Expr]:
            body = rewritten(stage.body, dict(zip(stage.variables, index, strict=False)), element)
            if not isinstance(r := edit(stage, body), tirx.Reduce):
                return r
            results = range(len(r.source))
            return [
                tirx.Reduce(r.combiner, r.source, r.axis, r.condition, i, r.init) for i in results
            ]

        shape = tuple(stage.tensor.shape) or (1,)
        names = [axis_name(place) for place in range(len(shape))]
        tensors = te.compute(shape, value, stage.op.name, varargs_names=names)
        return tensors[stage.value_index] if isinstance(tensors, tuple) else tensors

    for stage in stages:
        new[stage] = restate(stage)
    return new


def axis_name(place: int) -> str:
    return f"axis{place}"
