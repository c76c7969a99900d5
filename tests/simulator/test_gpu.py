"""The model of Mali and Adreno, on kernels whose work can be counted by hand."""

import json
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import tilewright
from tilewright import pipeline
from tilewright.cli import app
from tilewright.measure.built import TIMING, BuiltLibrary, Request
from tilewright.measure.devices.running import modelled_cycles
from tilewright.measure.simulator import gpu
from tilewright.measure.simulator.gpu.recorder import Memory
from tilewright.targets.simulated_gpus import SIMULATED_GPUS

G57 = SIMULATED_GPUS["mali-g57"]
SOURCE = """
#define KERNEL __attribute__((reqd_work_group_size(64, 1, 1))) kernel void
KERNEL products(global float *y, int unused, int count, int limit) {
  int i = get_global_id(0);
  float8 sums = vload8(i, y);
  if (i / 7 < limit)
    for (int k = 0; k < count; k++)
      sums = (((sums * sums + 1) * sums + 2) * sums + 4) * sums + 8;
  vstore8(sums, i, y);
}
KERNEL ragged(global float *y, int count) {
  float sum = y[get_global_id(0)];
  for (int k = 0; k < count * (get_local_id(0) % 8 == 3); k++) sum = sum * sum + 1;
  y[get_global_id(0)] = sum;
}
KERNEL strided(global float *x, global float *y, int stride) {
  y[get_global_id(0)] = x[get_global_id(0) * stride];
}
"""
ITEMS = 7 * 1024


def timed(device, kernel, *numbers, buffers=1, group=64):
    memories = [Memory(block, 0, 1 << 30, 0) for block in range(buffers)]
    arguments = *memories, *(np.int32(number).tobytes() for number in numbers)
    launch = gpu.Launch(SOURCE, "", kernel, (ITEMS,), (group,), arguments)
    return gpu.time_regions([[launch]], device)[0][0]


@pytest.mark.parametrize(
    "name", ["mali-g57", pytest.param("mali-g52", marks=pytest.mark.slow), "adreno-740"]
)
def test_blocks_count_as_often_as_they_run(name):
    device = replace(SIMULATED_GPUS[name], cores=1)
    least = ITEMS * 50 * 32 / device.pipes.multiply_adds
    whole, half, none = (timed(device, "products", 0, 50, limit) for limit in (1024, 512, 0))
    assert whole.bound == "fma"
    assert least <= whole.bounds["fma"] < 1.3 * least
    assert half.bounds["fma"] == pytest.approx((whole.bounds["fma"] + none.bounds["fma"]) / 2, 0.03)


def test_a_warp_loops_as_long_as_its_slowest_lane():
    cycles = timed(G57, "ragged", 300).bounds["fma"]
    assert cycles == pytest.approx(ITEMS * 300 / G57.pipes.multiply_adds / G57.cores)


def test_a_load_costs_the_lines_that_it_touches():
    dense, apart = (timed(G57, "strided", stride, buffers=2).bounds for stride in (1, 16))
    warps = ITEMS / G57.lanes / G57.cores
    assert (dense["load/store"], apart["load/store"]) == pytest.approx((2 * warps, 17 * warps))
    assert dense["bandwidth"] == pytest.approx(8 * ITEMS * G57.hertz / G57.memory_bytes_per_second)


def test_a_group_beyond_the_kernels_limit_is_refused():
    with pytest.raises(gpu.GroupTooLarge, match=r"ragged asks for groups of 1024.* at most 256"):
        timed(G57, "ragged", 1, group=1024)


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    path = tmp_path_factory.mktemp("spec") / "ops.toml"
    path.write_text('[kernels.fc]\nop = "gemm"\nm = 40\nn = 24\nk = 72\nactivation = "silu"\n')
    return path


def test_pipes_add_up_to_mesas_own_figures(spec):
    folder = tilewright.build(spec, "opencl:mali-g78", out=spec.parent / "ops").folder
    for shader in gpu.compile_source(G57, (folder / "src/fc.cl").read_text()).values():
        for pipe, theirs, rate in (
            ("fma", "fma", 32),
            ("cvt", "cvt", 32),
            ("sfu", "sfu", 8),
            ("memory", "ls", 1),
        ):
            ours = sum(block.get(pipe, 0) for block in shader.blocks.values())
            assert ours / rate == pytest.approx(
                float(re.findall(rf"([\d.]+) {theirs},", shader.listing)[-1])
            )


def test_the_commands_label_their_figures_as_modelled(spec):
    def said(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).output

    target, folder = ("-t", "opencl:mali-g78"), spec.parent / "timed"
    said("build", spec, *target, "-o", folder)
    report = json.loads(said("bench", folder, "--device", "model:mali-g610", "--json"))
    assert re.fullmatch(r"mali-g610 by Mesa [\d.]+ \(modelled\)", report["device"])
    assert report["kernels"][0]["seconds"] > G57.launch_seconds
    assert re.search(
        r"run: \d+, with 0 spills \(Mesa, mali-g57\)", said("explain", spec, *target, "--brief")
    )
    assert "tuned (modelled)" in said("tune", spec, *target, "--device", "model", "--trials", 2)


@pytest.mark.slow
def test_a_bundles_times_come_back_beside_the_models(spec, tmp_path):
    library = tilewright.build(spec, "opencl:mali-g610", out=tmp_path / "ops")
    device, trip = f"bundle:{tmp_path / 'trip'}", tmp_path / "trip"
    assert tilewright.bench(library, device=device, beside="model").waiting == trip
    subprocess.run(["sh", trip / "run"], check=True, capture_output=True)
    report = tilewright.bench(library, device=device, beside="model")
    (case,), (modelled,) = report.cases, tilewright.bench(library, device="model").cases
    assert report.ok and not report.is_modelled and report.beside.startswith("mali-g610")
    assert case.modelled_seconds == modelled.seconds != case.seconds
    with pytest.raises(tilewright.Error, match="--beside is 'gpu'; accepted: model"):
        tilewright.bench(library, beside="gpu")


def test_a_library_for_a_board_is_modelled_as_one_for_this_machine(spec, tmp_path):
    def cycles(host):
        folder = pipeline.build(spec, "opencl:mali-g57", host, tmp_path / host)
        batch = BuiltLibrary(Request(folder), TIMING).prepare(is_portable=True)
        return modelled_cycles("mali-g57", batch, is_foreign=host == "aarch64")

    assert cycles("aarch64") == cycles("host")


def test_kernels_with_the_same_code_are_both_read():
    head = "__attribute__((reqd_work_group_size(64, 1, 1)))\n__kernel void"
    source = "".join(f"{head} {name}(global int *y) {{\n  y[0] = 1;\n}}\n" for name in "ab")
    assert gpu.compile_source(G57, source, "", ("a", "b")).keys() == {"a", "b"}


def test_a_kernel_may_have_a_table_of_constants():
    source = "constant int t[] = {1, 5, 2, 8}; kernel void find(global int *x) { *x = t[*x]; }"
    launch = gpu.Launch(source, "", "find", (64,), (64,), (Memory(0, 0, 4, 0),))
    assert gpu.time_regions([[launch]], SIMULATED_GPUS["mali-g610"])[0][0].bounds["load/store"]
