"""The cycle model, on programs whose cycles follow from Arm's published figures."""

import re
import subprocess
import sys

import pytest

import tilewright
from tilewright.measure.simulator import BEGIN, CORES, END, NEXT, plugin, simulate_regions
from tilewright.measure.simulator.operands import FLAGS, NONE, STACK, form, operands


def mark(value):
    return f"mov w0, #{value}; mov x8, #57; svc #0"


def loop(count, body):
    return f"mov x9, #{count}; 1: {body}; subs x9, x9, #1; b.ne 1b"


def region(body):
    return f"{mark(BEGIN)}; {body}; {mark(END)}"


def assemble(folder, body):
    source, program = folder / "program.s", folder / "a program, with a comma"
    source.write_text(
        ".arch armv8.2-a+dotprod+fp16\n"
        f".globl _start; _start: {body}; mov x0, #0; mov x8, #93; svc #0\n"
        "leaf: ret\n.bss; .balign 64; data: .space 1 << 23\n"
    )
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-none"]
    subprocess.run([*compiler, "-nostdlib", "-static", source, "-o", program], check=True)
    return program


def sweep(kilobytes, access="ldr x2, [x1], #64"):
    """Touches one word of each cache line."""
    return f"adrp x1, data; add x1, x1, :lo12:data; {loop(kilobytes * 16, access)};"


def busy(program, core):
    return [r.cycles - r.stall_cycles for r in simulate_regions([program], core=core)]


needs_addresses = pytest.mark.skipif(not plugin.available(), reason="QEMU has no plugins")
FMAS = [f"fmla v{i}.4s, v30.4s, v31.4s" for i in range(16)]
MIXED = [*FMAS[:8], *["ldr q20, [sp]"] * 8, *["add x1, x2, x3"] * 2]
PROGRAMS = {
    "throughput": loop(50_000, "; ".join(FMAS)),
    "latency": loop(10_000, "fadd s0, s0, s1; fmul s0, s0, s1"),
    "decode": loop(10_000, "; ".join(MIXED)),
    "calls": loop(100, "bl leaf"),
    "atomics": "swpa x0, x0, [sp]; casal w0, w1, [sp]; ldaddal w0, w1, [sp]; stset x0, [sp]",
    "accumulate": loop(10_000, FMAS[0]),
    "fits L1": 2 * sweep(32),
    "fits L2": 2 * sweep(256),
    "fits L3": 2 * sweep(1024),
    "fits none": 2 * sweep(4096),
    "writes": sweep(8192, "str x2, [x1], #64"),
    "stream": sweep(256, "; ".join(["ldr x2, [x1], #64", *FMAS, *FMAS])),
    "burst": sweep(256) + loop(4096, "; ".join(FMAS * 2)),
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return assemble(tmp_path_factory.mktemp("model"), "; ".join(map(region, PROGRAMS.values())))


@pytest.fixture(scope="module")
def regions(program):
    return dict(zip(PROGRAMS, simulate_regions([program]), strict=True))


def test_counts_are_exact(regions):
    assert regions["throughput"].fmas == 50_000 * 16
    assert regions["throughput"].instructions == 1 + 50_000 * 18 + 3
    assert regions["calls"].mnemonics()["bl"] == 100


@pytest.mark.parametrize(
    ("name", "cycles"),
    [
        ("throughput", 50_000 * 16 / 2),  # two vector pipes
        ("latency", 10_000 * (2 + 3)),  # fadd takes 2 cycles and fmul 3
        ("decode", 10_000 * 20 / 4),  # no pipe is busy for over 4 cycles, but only 4 decode in one
        ("accumulate", 10_000 * 2),  # a sum is forwarded to the next fmla after 2 of its 4 cycles
    ],
)
def test_cycles(regions, name, cycles):
    assert regions[name].cycles - regions[name].stall_cycles == pytest.approx(cycles, rel=0.002)


def test_a_call_costs_a_jump(regions):
    calls = regions["calls"]
    assert 300 <= calls.cycles - calls.stall_cycles < 350  # three branches a turn, on the one pipe


def test_atomics_are_costed(regions):
    assert regions["atomics"].instructions == 4 + 3
    assert regions["atomics"].cycles >= 4  # a load's latency


@needs_addresses
@pytest.mark.parametrize(
    ("name", "misses"),
    [
        ("fits L1", (512, 512, 512)),
        ("fits L2", (2 * 4096, 4096, 4096)),
        ("fits L3", (2 * 16384, 2 * 16384, 16384)),
        ("fits none", (2 * 65536,) * 3),
    ],
)
def test_misses(regions, name, misses):
    assert regions[name].misses == pytest.approx(misses, abs=3)  # the code misses too
    assert regions[name].writebacks == (0, 0, 0)


@needs_addresses
def test_a_sweep_takes_its_bytes_over_the_bandwidth(regions):
    _, l2, l3 = CORES["neoverse-n1"].caches
    assert regions["fits none"].cycles == pytest.approx(2**23 / l3.fill_rate, rel=0.01)
    both = 2**20 / l3.fill_rate + 2**20 / l2.fill_rate
    assert regions["fits L3"].cycles == pytest.approx(both, rel=0.01)


@needs_addresses
def test_written_lines_are_not_read_and_are_written_back(regions):
    held = [kilobytes * 16 for kilobytes in (64, 64 + 512, 64 + 512 + 3072)]
    assert max(regions["writes"].misses) < 3
    assert regions["writes"].writebacks == pytest.approx([131072 - n for n in held], abs=3)
    assert regions["writes"].cycles > regions["writes"].writebacks[1] * 64 / 14


@needs_addresses
def test_a_stream_overlaps_arithmetic_and_a_burst_does_not(regions):
    arithmetic, fetching = 4096 * 16, 2**18 / CORES["neoverse-n1"].caches[-1].fill_rate
    assert regions["stream"].cycles == pytest.approx(arithmetic, rel=0.01)
    assert regions["burst"].cycles == pytest.approx(arithmetic + fetching, rel=0.01)


@needs_addresses
def test_layers_share_the_caches_and_add_up_to_the_whole(tmp_path):
    layers = f"{sweep(256)} {mark(NEXT)}; {sweep(256)} nop"
    program = assemble(tmp_path, f"{region(layers)}; {region(2 * sweep(256) + 'nop')}")
    first, second, whole = simulate_regions([program])
    assert first.misses[2] >= 4096 and second.misses[2] < 3
    assert first.cycles + second.cycles == pytest.approx(whole.cycles, rel=0.005)


def test_an_in_order_core_pairs_arithmetic_only_with_narrow_loads(tmp_path):
    """The first two are ncnn's, from its notes on Cortex-A55."""
    halves = ["ldr d20, [sp]", "ldr x2, [sp, #8]", "add x3, x3, #16", "mov v20.d[1], x2"]
    cycles = {
        "; ".join(["ldr q20, [sp]", *FMAS[:4]]): 2 + 4,
        "; ".join(f"{fma}; {half}" for fma, half in zip(FMAS, halves, strict=False)): 4,
        "ldp q20, q21, [sp]; fmla v0.8h, v20.8h, v1.h[0]": 6 + 1,
        "; ".join(["sdot v0.4s, v1.16b, v2.4b[0]"] * 4): 4,
        "; ".join(FMAS[:1] * 4): 4 * 4,
        "tbl v0.16b, {v1.16b, v2.16b, v3.16b, v4.16b}, v5.16b": 4,
    }
    program = assemble(tmp_path, "; ".join(region(loop(100, f"{body};" * 10)) for body in cycles))
    assert busy(program, "cortex-a55") == pytest.approx(
        [1000 * n for n in cycles.values()], abs=210
    )


@pytest.mark.parametrize(("core", "width"), [("neoverse-n1", 4), ("neoverse-v2", 8)])
def test_out_of_order_cores_agree_with_llvm_mca(tmp_path, core, width):
    requantize = "sqrdmulh v{0}.4s, v{0}.4s, v30.4s; srshl v{0}.4s, v{0}.4s, v31.4s; "
    requantize += "sqxtn v{0}.4h, v{0}.4s; str d{0}, [sp]; movi v{0}.4s, #1"
    bodies = [
        "; ".join(["ldp q28, q29, [sp]", "ldp q30, q31, [sp]", *FMAS]),
        "; ".join(requantize.format(i) for i in range(8)),
        "ldr q0, [sp]; fmul v0.4s, v0.4s, v0.4s; frintn v1.4s, v0.4s; fdiv v2.4s, v1.4s, v0.4s",
        "mul x1, x1, x2; add x3, x1, x3; cmp x3, x4; csel x1, x3, x4, lt",
        "ld1 {v0.16b, v1.16b}, [sp]; zip1 v2.4s, v0.4s, v1.4s; stp q2, q0, [sp]; " * 3 + "nop",
    ]
    options = [f"-mcpu={core}", f"-decoder-throughput={width}", "-micro-op-queue-size=16"]
    expected = []
    for body in bodies:
        text = f"{body}; subs x9, x9, #1; b.ne #0".replace(";", "\n")
        command = ["llvm-mca-19", "-mtriple=aarch64", "-iterations=300", *options]
        summary = subprocess.run(command, input=text, capture_output=True, text=True).stdout
        expected.append(int(re.findall(r"Total Cycles: +(\d+)", summary)[0]))
    program = assemble(tmp_path, "; ".join(region(loop(300, body)) for body in bodies))
    assert busy(program, core) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("text", "reads", "accumulator", "writes", "base"),
    [
        ("fmla v1.4s, v2.4s, v3.s[1]", [34, 35], 33, [33], NONE),
        ("fmadd s0, s1, s2, s3", [33, 34], 35, [32], NONE),
        ("ld1 { v0.4s, v1.4s }, [x2], x3", [2, 3], NONE, [32, 33], 2),
        ("ld1 { v0.s }[1], [x2]", [32, 2], NONE, [32], NONE),
        ("stp x29, x30, [sp, #-16]!", [29, 30, STACK], NONE, [], STACK),
        ("sqxtn2 v0.8h, v1.4s", [32, 33], NONE, [32], NONE),
        ("mov v4.d[1], x11", [36, 11], NONE, [36], NONE),
        ("subs x9, x9, #1", [9], NONE, [9, FLAGS], NONE),
        ("csel w0, wzr, w1, lt", [1, FLAGS], NONE, [0], NONE),
        ("b.ne #-8", [FLAGS], NONE, [], NONE),
        ("prfm pldl1keep, [x5, #128]", [5], NONE, [], NONE),
    ],
)
def test_operands(text, reads, accumulator, writes, base):
    found = operands(text, form(text))
    assert [register for register in found.reads if register != NONE] == reads
    assert [register for register in found.writes if register != NONE] == writes
    assert (found.accumulator, found.base) == (accumulator, base)


def test_profile_leads_with_the_loop(regions):
    text = regions["throughput"].profile(blocks=1)
    assert "49999 runs of 18 instructions, 8.0 cycles each" in text
    assert "fmla 800000" in text
    assert "fmla v15.4s, v30.4s, v31.4s" in text


def test_qemu_without_plugins_gives_the_same_blocks(program, regions, monkeypatch):
    monkeypatch.setattr(plugin, "available", lambda: False)
    logged = simulate_regions([program])
    for found, expected in zip(logged, regions.values(), strict=True):
        assert found.mnemonics() == expected.mnemonics()
        assert found.cycles == pytest.approx(expected.cycles - expected.stall_cycles, abs=1)
        assert found.misses is None


@pytest.mark.parametrize("plugins", sorted({False, plugin.available()}))
@pytest.mark.parametrize(
    ("body", "message"),
    [("nop", "marked no region"), (region("mov x1, #0; ldr x1, [x1]"), "killed by signal 11")],
)
def test_a_bad_program_is_reported(tmp_path, monkeypatch, plugins, body, message):
    monkeypatch.setattr(plugin, "available", lambda: plugins)
    monkeypatch.chdir(tmp_path)  # for QEMU's core file
    with pytest.raises(tilewright.Error, match=message):
        simulate_regions([assemble(tmp_path, body)])


def test_a_missing_tool_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(tilewright.Error, match=r"llvm-mca-19.*install qemu-user llvm-19"):
        simulate_regions(["program"])
