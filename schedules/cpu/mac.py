"""Multiply-accumulate intrinsics, described as data: the instructions of a micro-kernel.

```text
fmla, vfmadd    acc[j]    += a[0]      * b[j]
pmaddwd         acc[j]    += a[0:2]    · b[j, 0:2]
sdot, vpdpbusd  acc[j]    += a[0:4]    · b[j, 0:4]
smull, sadalp   acc[j]    += a[0:2]    · b[j, 0:2] + (a[2:4] + 1) · b[j, 2:4]
smmla           acc[i, j] += a[i, 0:8] · b[j, 0:8]
bfdot           acc[j]    += a[0:2]    · b[j, 0:2]
bfmmla          acc[i, j] += a[i, 0:4] · b[j, 0:4]
```
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Axis, Factor, Stage
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.backend import lane_count, vector_type, wrapped
from tilewright.schedules.cpu.backend import X86, CpuBackend, intrinsic
from tilewright.targets import Cpu

Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Operand:
    """How a factor reaches an instruction: as `read - shift`, in `dtype`."""

    factor: Factor
    dtype: str
    shift: int = 0

    @property
    def zero_point(self) -> int:
        """What the shift leaves of the zero point, which the accumulators must be corrected for."""
        return self.factor.zero_point - self.shift

    @property
    def is_widened(self) -> bool:
        return DTYPES[self.dtype].bytes > DTYPES[self.factor.access.memory.dtype].bytes

    @property
    def is_converted(self) -> bool:
        return bool(self.shift) or self.dtype != self.factor.access.memory.dtype

    def convert(self, value: ir.Expr) -> ir.Expr:
        dtype = vector_type(self.dtype, lane_count(value))
        if self.dtype in ("int8", "uint8") and self.shift:
            return tirx.reinterpret(dtype, value) ^ tirx.const(-self.shift, self.dtype)
        value = value.astype(dtype)
        return value - tirx.const(self.shift, self.dtype) if self.shift else value


@dataclass(frozen=True)
class Mac:
    """One instruction: `apply(a, b, acc)` adds a block of A times a block of B to `acc`."""

    a: Operand
    b: Operand
    dtype: str
    a_lanes: Pairs
    """The (row, k) of each lane."""
    b_lanes: Pairs
    """The (column, k) of each lane."""
    acc_lanes: Pairs
    """The (row, column) of each lane. Lanes that have the same are added up at the end."""
    apply: Callable[[ir.Expr, ir.Expr, ir.Expr], ir.Expr]
    is_fused: bool = True
    """False where a separate addition accumulates the products, as after pmaddwd."""
    is_paired: bool = False
    """Whether it is `_paired_products`, which takes each operand in two halves."""

    @property
    def word(self) -> int:
        """How many of a column's elements lie side by side in B's vector."""
        return self.k // 2 if self.is_paired else self.k

    @property
    def rows(self) -> int:
        return self.acc_lanes[-1][0] + 1

    @property
    def columns(self) -> int:
        return self.acc_lanes[-1][1] + 1

    @property
    def k(self) -> int:
        return self.a_lanes[-1][1] + 1

    @property
    def acc_bytes(self) -> int:
        return len(self.acc_lanes) * DTYPES[self.dtype].bytes

    @property
    def is_dot(self) -> bool:
        """Whether the vector's lanes run along K."""
        return len(self.acc_lanes) > self.rows * self.columns

    def is_by_lane(self, cpu: Cpu) -> bool:
        """Whether A stays in registers, from which the instruction takes one lane at a time."""
        return cpu.core.multiplies_by_lane and not self.is_dot

    def for_one_column(self) -> "Mac":
        """The same instruction with its lanes along K, where it has a single row."""
        if self.rows > 1:
            return self
        steps = _grid(1, len(self.a_lanes))
        return replace(self, a_lanes=steps, b_lanes=steps, acc_lanes=((0, 0),) * self.columns)


def _grid(lines: int, k: int) -> Pairs:
    return tuple(product(range(lines), range(k)))


def _row_mac(
    a: Operand, b: Operand, dtype: str, lanes: int, k: int, apply: Callable[..., ir.Expr]
) -> Mac:
    """`k` elements of one row of A, in every lane, times as many of each column of B."""
    return Mac(a, b, dtype, _grid(1, k) * lanes, _grid(lanes, k), _grid(1, lanes), apply)


def choose_mac(problem: Contraction, backend: CpuBackend, dot_lanes: int | None = None) -> Mac:
    """With `dot_lanes`, floats are multiplied as dot products of up to so many lanes."""
    mac, stored = baseline_mac(problem, backend), problem.lhs.access.memory.dtype
    if stored in ("int8", "uint8"):
        choose = _x86_bytes if isinstance(backend, X86) else _neon_bytes
        return choose(problem, backend) or mac
    if dot_lanes is not None and mac.dtype != "int32":
        steps = _grid(1, min(mac.columns, dot_lanes))
        return replace(mac, a_lanes=steps, b_lanes=steps, acc_lanes=((0, 0),) * len(steps))
    if "fp16fml" in backend.cpu.features and stored == "float16" and mac.a.is_widened:
        a, b = (replace(operand, dtype="float16") for operand in (mac.a, mac.b))
        return _row_mac(a, b, mac.dtype, 8, 1, _fmlal)
    # These round to odd and flush denormals, whatever the floating-point environment says.
    if "bf16" in backend.cpu.features and stored == "bfloat16" and not problem.stage.is_exact:
        a, b = (replace(operand, dtype="bfloat16") for operand in (mac.a, mac.b))
        if problem.m == 1:
            return _row_mac(a, b, "float32", 4, 2, lambda x, y, acc: _bf16("bfdot", acc, y, x))
        block = _grid(2, 4)
        return Mac(
            a, b, "float32", block, block, _grid(2, 2), lambda x, y, acc: _bf16("bfmmla", acc, x, y)
        )
    return mac


def baseline_mac(problem: Contraction, backend: CpuBackend) -> Mac:
    """The intrinsic that every CPU has. It takes integers as int16, without their zero points."""
    dtype = backend.arithmetic_type(problem.dtype)
    factors, lanes = (problem.lhs, problem.rhs), backend.max_lanes(dtype)
    if dtype != "int32":
        a, b = (Operand(factor, dtype) for factor in factors)
        return _row_mac(a, b, dtype, lanes, 1, backend.multiply_add)
    a, b = (Operand(factor, "int16", factor.zero_point) for factor in factors)
    if isinstance(backend, X86):
        multiply = backend.pair_products
        mac = _row_mac(a, b, dtype, lanes, 2, lambda x, y, acc: backend.add(acc, multiply(x, y)))
        return replace(mac, is_fused=False)
    return _row_mac(a, b, dtype, lanes, 1, lambda x, y, acc: backend.add(acc, _neon("smull", y, x)))


def paired_mac(problem: Contraction, backend: CpuBackend) -> Mac | None:
    """For Armv8.0, which multiplies twice as many bytes a cycle as int16. An in-order core loses
    that gain to sadalp, which others issue on a second pipe."""
    cpu, (a, b) = backend.cpu, (_flipped(f, "int8") for f in (problem.lhs, problem.rhs))
    if cpu.arch != "aarch64" or "dotprod" in cpu.features or cpu.core.loads_stall:
        return None
    if problem.dtype != "int32" or b.zero_point or problem.k < 4:
        return None
    a_lanes, b_lanes = (
        tuple((line, half + k) for half in (0, 2) for line in lines for k in (0, 1))
        for lines in ([0] * 4, range(4))
    )
    return Mac(a, b, "int32", a_lanes, b_lanes, _grid(1, 4), _paired_products, is_paired=True)


def _paired_products(a: ir.Expr, b: ir.Expr, acc: ir.Expr) -> ir.Expr:
    """smull, smlsl and sadalp. Two products of -128 would overflow int16, so the second is of
    a + 1, which is minus its complement. The column terms take that 1 off again."""
    low, high = (
        [tirx.Shuffle([x], [*lanes]) for x in (a, b)] for lanes in (range(8), range(8, 16))
    )
    first, second = (
        intrinsic("int16", 8, "aarch64.neon.smull", *factors)
        for factors in (low, (~high[0], high[1]))
    )
    return wrapped(tirx.Add, acc, _neon("saddlp", first - second))


def window_mac(stage: Stage, backend: CpuBackend) -> Mac:
    """For a stencil, whose K runs over taps: an intrinsic for one row, and for signed weights."""
    problem = Contraction.of_stage(stage)
    assert problem is not None
    source = problem.lhs.access
    signed = replace(source.memory, dtype=source.memory.dtype.removeprefix("u"))
    lhs = Factor(replace(source, memory=signed))
    mac = choose_mac(replace(problem, lhs=lhs, rows=Axis("m", 1)), backend)
    return replace(mac, a=_flipped(problem.lhs, mac.a.dtype))


def _fmlal(a: ir.Expr, b: ir.Expr, acc: ir.Expr) -> ir.Expr:
    """Eight exact products of float16, added to two registers of float32."""
    halves = [
        intrinsic("float32", 4, f"aarch64.neon.{name}", tirx.Shuffle([acc], [*lanes]), b, a)
        for name, lanes in (("fmlal", range(4)), ("fmlal2", range(4, 8)))
    ]
    return tirx.Shuffle(halves, [*range(8)])


def _bf16(name: str, *args: ir.Expr) -> ir.Expr:
    """`codegen/bfloat16.py` defines these, since TVM cannot spell their types."""
    return tirx.call_pure_extern("float32x4", f"{name}4", *args)


def _flipped(factor: Factor, dtype: str) -> Operand:
    return Operand(factor, dtype, factor.flip(dtype))


def _neon(name: str, *args: ir.Expr) -> ir.Expr:
    return intrinsic("int32", 4, f"aarch64.neon.{name}", *args)


def _neon_bytes(problem: Contraction, backend: CpuBackend) -> Mac | None:
    dtype, features = problem.lhs.access.memory.dtype, backend.cpu.features
    a, b, sign = _flipped(problem.lhs, dtype), _flipped(problem.rhs, dtype), "su"[dtype == "uint8"]
    if "i8mm" in features and problem.m != 1:
        block = _grid(2, 8)
        return Mac(
            a,
            b,
            "int32",
            block,
            block,
            _grid(2, 2),
            lambda x, y, acc: _neon(f"{sign}mmla", acc, x, y),
        )
    if "dotprod" in features:
        return _row_mac(a, b, "int32", 4, 4, lambda x, y, acc: _neon(f"{sign}dot", acc, y, x))
    return None


def _x86_bytes(problem: Contraction, backend: CpuBackend) -> Mac | None:
    """vpdpbusd cannot saturate, as pmaddubsw would."""
    lanes, bits = backend.max_lanes("int32"), backend.cpu.vector_bytes * 8
    if backend.cpu.features & {"avx512vnni", "avxvnni"}:
        a, b = _flipped(problem.lhs, "uint8"), _flipped(problem.rhs, "int8")
        name = f"x86.avx512.vpdpbusd.{bits}"
        return _row_mac(
            a, b, "int32", lanes, 4, lambda x, y, acc: intrinsic("int32", lanes, name, acc, x, y)
        )
    return None
