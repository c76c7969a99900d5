"""Stores that run in order, some of them at every step of a sequence, and share variables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile, takewhile

from tilewright.artifact.dtypes import DTYPES
from tilewright.ir import ALIGNMENT
from tilewright.ir.stages import Store
from tilewright.schedules.analysis.access import Memory
from tilewright.schedules.analysis.computation import Computation, Stage
from tilewright.schedules.analysis.inline import static
from tilewright.schedules.analysis.reducing import RowInliner
from tilewright.schedules.analysis.tensors import BoundTensor


def bind_variables(stores: Sequence[Store], is_local: bool) -> dict[str, BoundTensor]:
    """In the scratch, each row of the batch has its variables side by side. If `is_local`, each has
    an array to itself instead, for the one row that a work-group computes."""
    variables = {s.variable.op.name: s.variable for s in stores if s.variable is not None}
    starts, row_bytes = {}, 0
    for name, variable in variables.items():
        starts[name] = row_bytes
        row_bytes += _aligned_bytes(str(variable.dtype), int(variable.shape[-1]))
    bound = {}
    for name, variable in variables.items():
        dtype = str(variable.dtype)
        size = DTYPES[dtype].bytes
        memory = Memory(name, dtype) if is_local else Memory("scratch", dtype, starts[name] // size)
        strides = 0, 0 if is_local else row_bytes // size, 1
        bound[name] = BoundTensor(variable, memory, tuple(map(static, variable.shape)), strides)
    return bound


def _aligned_bytes(dtype: str, count: int) -> int:
    return -(-DTYPES[dtype].nbytes(count) // ALIGNMENT) * ALIGNMENT


class StepInliner(RowInliner):
    """Each store may have a reduction of its own."""

    def __init__(self, tensors: Mapping[str, BoundTensor], index_dtype: str) -> None:
        super().__init__(tensors, index_dtype, {}, has_weights=True)

    def start_store(self) -> None:
        self.reductions, self.row = [], None


class Recurrence:
    """The stages before the steps, at each step, and after them. The last axis of each is its own,
    and a reduction is a product with the weights."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        def is_once(stage: Stage) -> bool:
            return stage.reversals is None

        self.before = [*takewhile(is_once, stages)]
        repeated = [stage for stage in stages if not is_once(stage)]
        self.after = [*dropwhile(lambda stage: not is_once(stage), stages[len(self.before) :])]
        self.steps, self.directions, self.batch, _ = repeated[0].axes
        self.reversals = repeated[0].reversals or ()
        # A product must not take the steps, or a lone direction, for rows of its matrix.
        first = 1 if len(self.reversals) > 1 else 2
        self.each = [replace(stage, axes=stage.axes[first:]) for stage in repeated]
        self.products = [stage for stage in self.each if stage.accumulation]
        self.variables: dict[Memory, int] = {
            stage.output.memory: stage.axes[-1].longest
            for stage in stages
            if stage.output.memory.name != "output"
        }
        """How many elements each has for one row of the batch."""

    @classmethod
    def of(cls, computation: Computation) -> "Recurrence | None":
        return cls(computation.stages) if computation.is_recurrent else None

    @property
    def row_bytes(self) -> int:
        return sum(_aligned_bytes(memory.dtype, size) for memory, size in self.variables.items())
