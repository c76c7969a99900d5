"""What a schedule builds: TIR functions, and the order in which a wrapper calls them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tvm import ir, tirx

from tilewright.schedules.analysis import Axis, Int, Memory, Stage


@dataclass(frozen=True)
class Function:
    name: str
    tir: tirx.PrimFunc
    arguments: tuple[Memory | ir.Var, ...]
    """For each parameter, the wrapper's variable: see `tilewright.ir.kernel`."""
    groups: Int = 1
    group_size: int = 1
    local_bytes: int = 0
    tables: tuple[Memory, ...] = ()
    """The constants that it reads, which lowering embeds."""
    overrides: Mapping[str, Int | str] = field(default_factory=dict)
    """What this call passes in place of some of those variables."""
    keeps_loops: bool = False
    """Whether it has too few registers left for a phone's driver to unroll its loops."""

    def called_with(self, overrides: Mapping[str, Int | str]) -> "Function":
        return replace(self, overrides=overrides)


@dataclass
class Window:
    """The axes that callers can split, each with its step."""

    index_dtype: str
    steps: dict[Axis, int] = field(default_factory=dict)
    spans: dict[Axis, tuple[ir.Expr, ir.Expr]] = field(default_factory=dict)

    MAX_AXES = 4

    @classmethod
    def over(cls, steps: Mapping[Axis, int], index_dtype: str) -> "Window":
        """A window over the outermost of these axes that have more than one step."""
        window = cls(index_dtype)
        useful = [a for a, step in steps.items() if a.range[1] >= step][: cls.MAX_AXES]
        for i, axis in enumerate(useful):
            window.steps[axis] = steps[axis]
            window.spans[axis] = ir.Var(f"begin{i}", index_dtype), ir.Var(f"end{i}", index_dtype)
        if not useful:
            window.steps[Axis("all", 1)] = 1
        return window

    def span(self, axis: Axis) -> tuple[Int, Int]:
        """The part of an axis to compute."""
        return self.spans.get(axis, (0, axis.extent))

    def whole(self) -> dict[str, Int]:
        """The values of its variables that cover every axis."""
        ends = ((span, (0, axis.extent)) for axis, span in self.spans.items())
        return {v.name: end for pair in ends for v, end in zip(*pair, strict=True)}


@dataclass(frozen=True)
class Program:
    """The fields mean what those of `tilewright.ir.kernel.CompiledKernel` do."""

    window: Window
    run: tuple[Function, ...]
    pack: tuple[Function, ...] = ()
    run_unpacked: tuple[Function, ...] = ()
    unpacked_when: bool | ir.Expr = True
    packed_bytes: Int = 0
    scratch_bytes: Int = 0
    packing: tuple[Stage, ...] = ()
    """OpenCL: what `pack` does, as stages that a CPU can run when the weights are constants."""

    def functions(self) -> list[Function]:
        """Each function once."""
        return list({f.name: f for f in (*self.pack, *self.run, *self.run_unpacked)}.values())
