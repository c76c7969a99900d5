"""An operator as schedules see it: loops over axes, reads, a reduction and an epilogue."""

from dataclasses import dataclass
from functools import cached_property

from tvm import ir

from tilewright.artifact.dtypes import is_float
from tilewright.ops.arithmetic.float_form import Requantization
from tilewright.ops.base.reducing import neutral
from tilewright.schedules.analysis.access import Access, Axis, Index, Int, Loop, Term


@dataclass(frozen=True, eq=False)
class Factor:
    """`read - zero_point`, in the reduction's type."""

    access: Access
    zero_point: int = 0

    def flip(self, dtype: str) -> int:
        """What flipping the top bit takes off 8-bit values, if they need that to become `dtype`."""
        flips = {("uint8", "int8"): 128, ("int8", "uint8"): -128}
        return flips.get((self.access.memory.dtype, dtype), 0)


@dataclass(frozen=True)
class Accumulation:
    """The sum or maximum over `axes` of one factor, or of the product of two."""

    kind: str
    dtype: str
    axes: tuple[Axis, ...]
    factors: tuple[Factor, ...]
    """Weights come last."""

    @property
    def op(self) -> str:
        """The operation that takes in a term."""
        return "add" if self.kind == "sum" else "max"

    @property
    def neutral(self) -> float:
        """The result over no elements."""
        return neutral(self.op, self.dtype)


@dataclass(frozen=True, eq=False)
class Reduction:
    """A formula combined by `op` ("add", "mul", "max" or "min") along a stage's row."""

    op: str
    source: Term
    """It may use the totals of earlier reductions."""
    total: Term


@dataclass(frozen=True)
class Scan:
    """Says that each position of a row has the reduction of the positions up to it."""

    is_exclusive: bool
    """Whether its own element is left out."""
    is_reversed: bool
    """Whether the row is taken from its end."""


@dataclass(frozen=True, eq=False)
class SoftmaxMean:
    """The reductions of attention, each of whose results is a "total" term.

    ```text
    product[j] = sum over depth of q * k[j]
    excess[j] = score[j] - the highest score over keys
    total = sum over keys of power[j];  weighted = sum over keys of power[j] * v[j]
    ```
    """

    depth: Axis
    keys: Axis
    q: Access
    k: Access
    v: Access
    score: Term
    """A formula of `product`, and of reads such as a mask's."""
    guards: tuple[Index, ...]
    """The score is -∞ where one of these is negative. Each moves by ±1 from key to key."""
    power: Term
    """e to the power of `excess`, in the type in which both products are made."""
    product: Term
    excess: Term
    total: Term
    weighted: Term

    def accesses(self) -> list[Access]:
        """With one that stands for the guards."""
        hidden = Access(self.k.memory, Index(), self.guards)
        return [self.q, self.k, self.v, *self.score.leaves("read"), hidden]


@dataclass(frozen=True, eq=False)
class Panels:
    """A `PanelProduct`, whose rows and columns are the stage's last two axes.

    `a` runs along `k`, and is guarded from `length` on. A column is a `lane` of a `panel`, within
    which `b` runs along `word`, and `scale` and `zero_point` along `block`.
    """

    k: Axis
    panel: Axis
    lane: Axis
    word: Axis
    block: Axis
    a: Access
    b: Access
    scale: Access | None
    zero_point: Access | None
    b_dtype: str
    usual_zero_point: int
    length: int
    quantizes: bool
    has_reduced_range: bool
    dtype: str
    """Of the total."""

    @property
    def block_size(self) -> int:
        return self.k.longest // self.block.longest

    @property
    def is_integer(self) -> bool:
        """Whether the products are of integers."""
        return self.quantizes or "int" in self.a.memory.dtype

    def accesses(self) -> list[Access]:
        return [self.a, self.b, *filter(None, [self.scale, self.zero_point])]


@dataclass(frozen=True)
class Choice:
    """A `Selection` along `axis`, which in the stage's output counts ranks."""

    axis: Axis
    count: int
    key: Term
    least: int | None
    features: tuple[Term, ...]
    operands: tuple[Term, ...]
    """Stand in `conflict` for the features of a point that is taken, and then of a later one."""
    conflict: Term | None


@dataclass(frozen=True)
class Stage:
    """Stores `value` through `output` at each point of `axes`, which are outermost first.

    Axes of extent 1 are left out and stay at 0. Where every access sees neighbouring axes as one,
    the inner one has grown to cover both, and the outer one is left out too.
    """

    axes: tuple[Axis, ...]
    output: Access
    value: Term
    accumulation: Accumulation | None = None
    reductions: tuple[Reduction, ...] = ()
    """Reductions of any formulas over whole axes. A single plain one is `accumulation` as well."""
    row: tuple[Axis, ...] = ()
    """The axes that are reduced. If each element has a result, they are among `axes` too."""
    scan: Scan | None = None
    """Where there is one, there is a single reduction, and the row is one of `axes`."""
    is_exact: bool = False
    """Whether floats must be computed by the very operations of the definition."""
    softmax_mean: SoftmaxMean | None = None
    """Where there is one, there is no other reduction."""
    dense_output: tuple[Access, Int] | None = None
    """For a scatter, whose "total" is the element that it updates: where that would lie in a dense
    output, and the size of one."""
    choice: Choice | None = None
    panels: Panels | None = None
    """Where there are, there is no other reduction, and no axis is left out."""
    reversals: tuple[bool, ...] | None = None
    """As its `Store` has them."""

    @property
    def is_update(self) -> bool:
        return self.dense_output is not None

    @property
    def is_ordered(self) -> bool:
        """Whether what one point does depends on the others."""
        return self.is_update or self.choice is not None

    @cached_property
    def reads(self) -> list[Access]:
        """What `value` reads, besides the total."""
        return self.value.leaves("read")

    def accesses(self) -> list[Access]:
        if whole := self.softmax_mean or self.panels:
            return [self.output, *self.reads, *whole.accesses()]
        factors = self.accumulation.factors if self.accumulation else ()
        reduced_terms = (
            ()
            if factors
            else (a for reduction in self.reductions for a in reduction.source.leaves("read"))
        )
        own = [self.output, *self.reads, *reduced_terms, *(factor.access for factor in factors)]
        own += [access for formula in self._choosing() for access in formula.leaves("read")]
        return own + ([self.dense_output[0]] if self.dense_output else [])

    def all_axes(self) -> tuple[Axis, ...]:
        reduced = self.accumulation.axes if self.accumulation else self.row
        return self.axes + tuple(axis for axis in reduced if axis not in self.axes)

    @cached_property
    def loops(self) -> list[Loop]:
        """The reductions within `value`. A stage that has these has no others."""
        return self.value.leaves("loop")

    def formulas(self) -> list[Term]:
        return [*(reduction.source for reduction in self.reductions), *self._choosing(), self.value]

    def _choosing(self) -> list[Term]:
        choice = self.choice
        return [choice.key, *choice.features, *filter(None, [choice.conflict])] if choice else []

    @cached_property
    def bias_add(self) -> Term | None:
        """The term `total + read`, if the total has no other use: a sum can start from the read.

        That rounds differently, so an exact sum of floats has none. A schedule that rewrites the
        formula may put an "initial" term in place of the read.
        """
        if self.is_exact and self.accumulation and is_float(self.accumulation.dtype):
            return None
        users = [t for t in self.value.nodes() if any(arg.op == "total" for arg in t.args)]
        if self.accumulation is None or self.accumulation.kind != "sum" or len(users) != 1:
            return None
        operands = [arg.op for arg in users[0].args]
        is_seed = users[0].op == "add" and operands in (["total", "read"], ["total", "initial"])
        return users[0] if is_seed else None


@dataclass(frozen=True)
class Weights:
    """The input that can be packed."""

    copy: Stage
    """Copies it to `packed`, densely and in its own order."""
    as_packed: dict[str, Int | str]
    """New values for the wrapper's variables that make a kernel read that copy instead."""
    size: Int


@dataclass(frozen=True)
class Computation:
    stages: tuple[Stage, ...]
    unmerged: Stage
    """The first stage. With weights, it has axes of its own, none merged with another."""
    weights: Weights | None
    borders: dict[str, tuple[tuple[int, int], ...]]
    requirements: tuple[tuple[Term, str], ...]
    index_dtype: str
    is_layer: bool
    """Whether it is a layer of a model, whose tensors lie at blocks of shared buffers."""
    requantization: Requantization | None = None
    """What the epilogue starts with, if the weights are quantized."""
    nonzero_weights: int = 0
    """As `Node` has it."""
    knows_bias: bool = False
    """Whether the bounds of its sums allow for the bias."""
    in_half: bool = False
    """Whether a GPU computes its float16 terms in float16. If not, it takes float32."""

    @property
    def is_recurrent(self) -> bool:
        return any(stage.reversals for stage in self.stages)

    def variable(self, name: str) -> ir.Var:
        """One of the wrapper's integer variables."""
        return ir.Var(name, self.index_dtype)
