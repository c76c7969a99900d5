"""The cores that the simulator models: their pipelines, and a phone-class memory system.

Sources:

- Guides: Arm's Software Optimization Guides for Cortex-A76, which stands for Neoverse N1, for
  Cortex-A55 and for Neoverse V2, read in published transcriptions of their tables.
- TRM: Arm's Technical Reference Manuals for Cortex-A76 and Cortex-A55.
- RK3588: the caches in Linux's `rk3588-base.dtsi`, and the ROCK 5B's `memchr`, `memset` and
  `memcpy` on each kind of core, in sbc-bench's `results/reviews/Radxa-Rock-5B.md`.
- Graviton: one core's bandwidth on Graviton2 (N1, 2.5 GHz) and Graviton4 (V2, 2.8 GHz), in Arm's
  learning path `memory-subsystem/streaming-bandwidth.md`.
"""

from dataclasses import dataclass
from typing import Literal

from tilewright.targets.cpus import CPUS, KB, Cpu


@dataclass(frozen=True)
class Cache:
    bytes: int
    ways: int
    fill_rate: float
    """Bytes a cycle that it reads from the next level."""
    write_rate: float
    """Bytes a cycle that it writes back. Reading and writing take turns."""


@dataclass(frozen=True)
class Row:
    """A row of a guide's tables."""

    pattern: str
    """Matches the start of an instruction's form, such as `ldr q, [x, #]`."""
    latency: int
    pipe: str
    """`alu`, `multiply`, `load`, `divide`, `store`, `branch`, `vector` or its `half`."""
    cycles: int = 1
    slot: Literal["any", "first", "alone"] = "any"
    """Where it can stand in a pair of instructions that issue together."""


@dataclass(frozen=True, kw_only=True)
class SimulatedCore:
    name: str
    qemu: str
    """QEMU's `-cpu`, with the same NEON instructions."""
    width: int
    """Instructions dispatched in a cycle."""
    window: int
    """Instructions in flight, as in LLVM's model. It is 0 for an in-order core."""
    rows: tuple[Row, ...] = ()
    """The timings, of which the first match counts. Without any, LLVM's are used."""
    stand_ins: tuple[tuple[str, str], ...] = ()
    """Patterns of instructions that LLVM gets wrong, and what to cost in their place."""
    accumulate_latencies: tuple[tuple[str, int], ...]
    """Patterns of instructions, and the cycles until another can accumulate into their result."""
    caches: tuple[Cache, Cache, Cache]
    """For data, from L1 to L3. Instructions have an L1 of the same shape, and share the others."""
    lines_ahead: int
    """How far prefetching runs ahead of the program, and write-backs behind it."""

    @property
    def cpu(self) -> Cpu:
        return CPUS[f"aarch64:{self.name}"]


# LLVM has no figures for N1's atomic operations, so each costs what its load does.
_ATOMICS = (r"^(?:swp|cas|(?:ld|st)(?:add|clr|eor|set|[su]max|[su]min)).*", "ldar xzr, [x0]")

# The guides' figures in brackets, which LLVM 19 leaves out for N1.
_FLOAT_SUMS = (r"fml[as]|fn?m(add|sub)", 2)
_INTEGER_SUMS = (r"[su]ml[as]l|[su]adalp|[su]r?sra|[su]aba", 1)

_N1 = SimulatedCore(
    name="neoverse-n1",
    qemu="neoverse-n1",
    width=4,
    window=128,
    # LLVM gives a vector's `stur` an integer pipe, where every other store of it has a vector pipe.
    stand_ins=(_ATOMICS, (r"^stur ([bhsdq]\d+),.*", r"str \1, [x0]")),
    accumulate_latencies=(_FLOAT_SUMS, _INTEGER_SUMS, (r"ml[as] ", 2)),
    caches=(
        Cache(64 * KB, 4, 32, 32),  # TRM: 256 bits each way
        Cache(512 * KB, 8, 14, 14),  # Graviton2 reaches 35.9 GB/s in its last cache
        # RK3588 reads 14.4 GB/s and writes 28.5, at 2.3 GHz. These rates then predict a copy at
        # 9.5 GB/s, where 10.1 was measured.
        Cache(3072 * KB, 12, 6.2, 12.4),
    ),
    lines_ahead=22,  # TRM: the smallest configuration's outstanding reads
)

_V2 = SimulatedCore(
    name="neoverse-v2",
    qemu="max,sve=off,sme=off,pauth=off",
    width=8,
    window=320,
    stand_ins=(_ATOMICS,),
    accumulate_latencies=(
        _FLOAT_SUMS,
        _INTEGER_SUMS,
        (r"ml[as] |[su]+dot|[su]+mmla", 1),
        ("bfdot", 3),
        ("bfmmla", 4),
    ),
    # Graviton4 reaches 95, 78 and 37 GB/s. Caches as in a phone: half its L2, and RK3588's L3.
    caches=(Cache(64 * KB, 4, 32, 32), Cache(1024 * KB, 8, 28, 28), Cache(3072 * KB, 12, 13, 13)),
    lines_ahead=46,  # an estimate: Cortex-A76's largest configuration
)

_Q = r".*\.(16b|8h|4s|2d)"  # any operand is a whole vector
_D = r"\.(8b|4h|2s|1d)"
_FOUR_CYCLES = r"f|[su]cvtf|mul|ml[as]|pmul|\w+dot|sq[rd]|uqr|[su]m(ul|la|ls)l|[su]m(ax|in)v"
_THREE_CYCLES = r"[su]q|[su]abd|abs|add[pv]|[su](add|sub)[lw]|(add|sub)hn|cmtst|[su]sra|[su]?rsh"


def _list(count: int) -> str:
    return r"\{ " + ", ".join([r"v\.\w+"] * count) + r" \}"


# LLVM 19's Cortex-A55 starts two 128-bit `fmla`s a cycle where the core starts one, reads `ldr q`
# in one cycle where it takes two, and holds `ldp q` for six where it takes four. These are the
# guide's rows instead. A load holds up everything until its last cycle, and `ins` pairs with
# `fmla`, as ncnn's `arm-a53-a55-dual-issue.md` reports.
_A55_ROWS = (
    Row(r"ld[1-4] .*\}\[|ld1r", 4, "load", 1, "first"),
    Row(r"ld[2-4]r", 5, "load", 2, "first"),
    Row(rf"ld1 \{{ v{_D} \}}", 3, "load"),
    *(Row(rf"ld[1-4] (?={_Q}){_list(n)}", 2 + 2 * n, "load", 2 * n, "first") for n in (1, 2, 3, 4)),
    *(Row(rf"ld[1-4] {_list(n)}", 2 + n, "load", n, "first") for n in (2, 3, 4)),
    Row(r"ldn?p q", 6, "load", 4, "first"),
    Row(r"ldn?p [xd]|ldu?r q", 4, "load", 2, "first"),
    Row(r"ldn?p w|ldpsw", 3, "load", 1, "alone"),
    Row(r"ldn?p s|ldu?r [bh]", 3, "load", 1, "first"),
    Row(r"ld\w* [wx]", 2, "load"),
    Row(r"ld|prf|swp|cas", 3, "load"),
    Row(r"st[1-4] .*\}\[", 1, "store", 1, "first"),
    *(Row(rf"st[1-4] (?={_Q}){_list(n)}", 1, "store", n, "first") for n in (2, 3, 4)),
    Row(r"stn?p q", 1, "store", 2, "first"),
    Row(r"st|dc", 1, "store"),
    Row(r"(b|bl|br|blr|ret|cbn?z|tbn?z|b\.\w+)( |$)", 1, "branch"),
    Row(r"mov v\.\w\[|fmov v\.d\[", 2, ""),
    Row(r"[su]?mov [wx], v|(xtn|shrn)2? |(shl|[su]shr) ", 2, "half"),
    Row(r"dup v\.\w+, [wx]|fmov [wx]", 3, "half"),
    Row(r"[su]qxtu?n", 4, "half"),
    Row(r"f(div|sqrt) (h|v\.\dh)", 8, "divide", 5, "first"),
    Row(r"f(div|sqrt) (s|v\.\ds)", 13, "divide", 10, "first"),
    Row(r"f(div|sqrt)", 22, "divide", 19, "first"),
    *(Row(rf"tbl v\.\w+, {_list(n)}", 1 + n, "vector", n, "first") for n in (1, 2, 3, 4)),
    *(Row(rf"tbx v\.\w+, {_list(n)}", 2 + n, "vector", n + 1, "first") for n in (1, 2, 3, 4)),
    Row(r"[su](adalp|aba|rsra)|r(add|sub)hn", 4, "vector", 2, "first"),
    Row(rf"(movi|mvni|fmov|and|bic|eor|mvn|or[nr]) {_Q}", 1, "vector", 1, "first"),
    Row(rf"f(cm|ac)\w+ {_Q}", 2, "vector", 1, "first"),
    Row(rf"({_FOUR_CYCLES})({_Q}|.*\[)", 4, "vector", 1, "first"),
    Row(rf"({_THREE_CYCLES}){_Q}", 3, "vector", 1, "first"),
    Row(_Q, 2, "vector", 1, "first"),
    Row(r"fc?cmp|fmov|movi", 1, "half"),
    Row(r"fcsel", 2, "vector", 1, "first"),
    Row(rf"f|[su]cvtf|({_FOUR_CYCLES})\w* [vbhsd]", 4, "half"),
    Row(r"\w+ [vbhsd][.,]", 2, "half"),
    Row(r"[su]div", 12, "multiply", 12, "first"),
    Row(r"[su]mulh", 6, "multiply", 3),
    Row(r"m(ul|add|sub|neg) x", 4, "multiply", 2),
    Row(r"[su]?m(ul|add|sub|neg)", 3, "multiply"),
    Row(r".*, ([la]s[lr]|[su]xt)|[su]?bf|extr|rbit", 2, "alu"),
    Row(r"mrs|msr|dmb|dsb|isb|svc", 1, "alu", 1, "alone"),
    Row(r"", 1, "alu"),
)

_A55 = SimulatedCore(
    name="cortex-a55",
    qemu="cortex-a76",
    width=2,
    window=0,
    rows=_A55_ROWS,
    accumulate_latencies=((r"ml[as] |[su]ml[as]l|[su]dot", 1),),
    caches=(
        Cache(32 * KB, 4, 16, 16),  # TRM: 128 bits, for instructions. Taken for data too
        Cache(128 * KB, 4, 8, 16),  # estimates, between the levels on either side
        # RK3588 writes 22 GB/s at 1.8 GHz. Its copy, at 5.9 GB/s, then gives the rate of reading.
        Cache(3072 * KB, 12, 4.4, 12.1),
    ),
    lines_ahead=15,  # what 4.4 bytes a cycle keep in flight, over RK3588's latency of 118 ns
)

CORES = {core.name: core for core in (_N1, _A55, _V2)}


def nearest_core(cpu: Cpu) -> SimulatedCore:
    """The first that can run a CPU's code, and that is most like it."""
    return max(
        CORES.values(),
        key=lambda core: (
            cpu.features <= core.cpu.features,
            cpu == core.cpu,
            cpu.core == core.cpu.core,
        ),
    )
