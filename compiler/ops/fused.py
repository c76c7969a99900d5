"""An operator and the pointwise steps that follow it, as one kernel."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator
from tvm import ir, te

from tilewright.artifact.dtypes import is_float
from tilewright.errors import Error
from tilewright.ir import TensorType
from tilewright.ir.conditions import Precondition, agreeing, differ, equal_sizes
from tilewright.ir.fields import FLOATS, refuse
from tilewright.ir.operator import REGISTRY, Operator, Part
from tilewright.ir.rounding import rounded
from tilewright.ir.stages import Store, Tensors, guarded
from tilewright.ops.base.pointwise import Pointwise, spread
from tilewright.ops.decisions import decision_of, shortcut_of

MAX_STEPS = 16


class Step(NamedTuple):
    operator: Operator
    reads: tuple[int | str, ...]
    """For each input, an earlier step's number or an argument's name."""


def _read_step(table: Any) -> Step:  # noqa: ANN401
    if isinstance(table, Operator):
        table = Step(table, tuple(tensor.name for tensor in table.inputs()))
    if isinstance(table, Step):
        return table
    if not isinstance(table, Mapping) or table.get("op") not in [*REGISTRY]:
        raise ValueError(f"a step is a table whose op is one of {', '.join(sorted(REGISTRY))}")
    keys = {key: value for key, value in table.items() if key not in ("op", "reads")}
    try:
        operator = REGISTRY[table["op"]](**keys)
    except Error as error:
        raise ValueError(str(error)) from None
    reads = table.get("reads", [tensor.name for tensor in operator.inputs()])
    if not isinstance(reads, list | tuple) or len(reads) != len(operator.inputs()):
        refuse("reads", reads, f"{operator.op} has {len(operator.inputs())} inputs", "one for each")
    return Step(operator, tuple(reads))


def step_table(step: Step) -> dict[str, object]:
    keys = step.operator.given_keys()
    return {"op": step.operator.op, **keys, "reads": list(step.reads)}


class Fused(Operator):
    """Runs any operator, then pointwise ones on its results while those are in registers.

    Arguments: the first step's, then each of `extra0`, `extra1` and so on that later steps read.
    """

    op = "fused"
    computes = True

    steps: Annotated[
        tuple[
            Annotated[
                Step,
                PlainValidator(_read_step, json_schema_input_type=dict),
                PlainSerializer(step_table),
            ],
            ...,
        ],
        Field(min_length=2, max_length=MAX_STEPS),
    ]
    """Each is an operator's table. From the second on, `reads` gives each of its inputs as an
    earlier step's number, from 0, or as the name of an argument."""

    @property
    def head(self) -> Operator:
        return self.steps[0].operator

    @property
    def weights(self) -> str | None:  # type: ignore[override]
        return self.head.weights

    @property
    def is_exact(self) -> bool:
        return self._exact_steps()[0].operator.is_exact

    def _exact_steps(self) -> list[Step]:
        """The steps. One that leaves `exact` open is exact if it feeds a later one's decision."""
        steps: list[Step] = []
        deciding: set[int | str] = set()
        for number, (operator, reads) in reversed([*enumerate(self.steps)]):
            if number in deciding:
                deciding.update(reads)
                if operator.exact is None and shortcut_of(operator):
                    operator = operator.changed(exact=True)
            if decision := decision_of(operator):
                deciding.update(reads[i] for i in decision.inputs)
            steps.append(Step(operator, reads))
        return steps[::-1]

    def check(self) -> None:
        for key in "dtype", "quant", "exact":
            self.require_default(key, "each step has its own")
        head, (_, reads) = self.head, self.steps[0]
        if isinstance(head, Fused) or any(t.on_host for t in head.inputs()):
            refuse("steps", head.op, "the first step is fused or reads settings", "any other")
        if not head.takes_epilogue:
            refuse("steps", head.op, "nothing can be fused onto the first step", "any other")
        if len(head.outputs()) > 1:
            refuse("steps", head.op, "the first step has several results", "one that has one")
        if list(reads) != [tensor.name for tensor in head.inputs()]:
            refuse("reads", reads, "the first step's arguments keep their names", "no reads")
        types: dict[int | str, TensorType] = {t.name: t for t in head.inputs()}
        types[0] = head.output()
        for number, (operator, reads) in enumerate(self.steps[1:], 1):
            if not isinstance(operator, Pointwise) or not _can_equal(operator.output(), types[0]):
                refuse("steps", operator.op, f"step {number}", "pointwise, with step 0's shape")
            for source, tensor in zip(reads, operator.inputs(), strict=True):
                if _is_extra(source):
                    types.setdefault(source, tensor)
                known = types.get(source) if isinstance(source, int | str) else None
                if (
                    source == self.weights
                    or not known
                    or replace(known, name=tensor.name) != tensor
                ):
                    accepted = "an earlier step, an argument or extraN, of that shape and type"
                    refuse("reads", source, f"step {number} cannot read it", accepted)
            types[number] = operator.output()

    def inputs(self) -> tuple[TensorType, ...]:
        arguments = {
            source: replace(tensor, name=source)
            for operator, reads in self.steps
            for source, tensor in zip(reads, operator.inputs(), strict=True)
            if isinstance(source, str)
        }
        return tuple(arguments.values())

    def output(self) -> TensorType:
        return self.steps[-1].operator.output()

    def conditions(self) -> list[Precondition]:
        operators, whole = [step.operator for step in self.steps], self.output().shape
        own = [need for operator in operators for need in operator.conditions()]
        return [*dict.fromkeys(own + equal_sizes(self.head.output().shape, whole))]

    def tables(self) -> dict[str, np.ndarray]:
        return {
            _table_name(name, number): values
            for number, step in enumerate(self.steps)
            for name, values in step.operator.tables().items()
        }

    def digest(self) -> str:
        return "".join(step.operator.digest() for step in self.steps)

    def parts(self) -> tuple[Part, ...]:
        """The head's, the last of which takes the later steps."""
        if not (parts := self._exact_steps()[0].operator.parts()):
            return ()
        *earlier, last = parts
        read = (source for step in self.steps[1:] for source in step.reads)
        names = [*dict.fromkeys(source for source in read if isinstance(source, str))]
        extras: dict[int | str, str] = {name: f"extra{i}" for i, name in enumerate(names)}
        later = (Step(op, tuple(extras.get(r, r) for r in reads)) for op, reads in self.steps[1:])
        fused = Fused(steps=[last.operator, *later])
        return *earlier, Part(fused, (*last.reads, *names), last.writes)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        output = te.placeholder(self.head.output().shape, self.head.output().dtype, "output")
        steps = self._exact_steps()
        stores = steps[0].operator.define({**tensors, "output": output})
        return [replace(store, values=self._follow(store, steps, tensors)) for store in stores]

    @staticmethod
    def _follow(store: Store, steps: Sequence[Step], tensors: Tensors) -> te.Tensor:
        """Each step is a TE stage of its own. `te.compute` walks its expression as a tree, so one
        expression for the whole chain would take time exponential in its length."""
        results = [store.values]

        def result(number: int, *index: ir.Expr) -> ir.Expr:
            operator, reads = steps[number]
            assert isinstance(operator, Pointwise)
            is_stored = [store.where(*index)] if store.where else []
            elements = [
                _as_stored(results[source](*index))
                if isinstance(source, int)
                else guarded(is_stored, spread(tensors[source], store.place(*index)), 0)
                for source in reads
            ]
            tables = {name: tensors[_table_name(name, number)] for name in operator.tables()}
            return operator.element(elements, tables)

        names = [loop.var.name for loop in store.values.op.axis]
        for number in range(1, len(steps)):
            step = partial(result, number)
            results.append(te.compute(store.values.shape, step, varargs_names=names))
        return results[-1]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        known: dict[int | str, np.ndarray] = {
            tensor.name: array for tensor, array in zip(self.inputs(), arrays, strict=True)
        }
        for number, (operator, reads) in enumerate(self.steps):
            result = operator.reference(*(known[source] for source in reads))
            known[number] = result.astype(operator.output().dtype)
        return result

    def multiply_adds(self, sizes: Mapping[str, int]) -> int:
        return self.head.multiply_adds(sizes)

    def bytes_moved(self, sizes: Mapping[str, int]) -> int:
        unread = self.head.tensor_bytes(sizes) - self.head.bytes_moved(sizes)
        return self.tensor_bytes(sizes) - unread

    def reference_steps(self) -> int:
        return self.head.reference_steps()

    @property
    def tolerance(self) -> float:
        is_exact = not is_float(self.output().dtype)
        return 0.0 if is_exact else max(step.operator.tolerance for step in self.steps)

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        arrays: dict[int | str, np.ndarray] = {}
        for operator, reads in self.steps:
            for source, array in zip(reads, operator.sample_inputs(rng, sizes), strict=True):
                arrays.setdefault(source, array)
        return [arrays[tensor.name] for tensor in self.inputs()]


def head_of(operator: Operator) -> Operator:
    """The operator itself, or its first step."""
    return operator.head if isinstance(operator, Fused) else operator


def _as_stored(result: ir.Expr) -> ir.Expr:
    """A step reads what it would have read from memory, so fusion changes no bit."""
    return rounded(result) if str(result.ty.dtype) in FLOATS else result


def _can_equal(a: TensorType, b: TensorType) -> bool:
    return agreeing(a.shape, b.shape) and not any(map(differ, a.shape, b.shape))


def _is_extra(source: object) -> bool:
    return isinstance(source, str) and re.fullmatch(r"extra[0-9]{1,2}", source) is not None


def _table_name(name: str, step: int) -> str:
    return f"{name}{step}" if step else name
