"""Random networks, compiled and run on each kind of target."""

import random
from dataclasses import replace

import pytest
from support.networks import Maker, assert_close, outputs, sample
from support.random_networks import random_network

import tilewright
from tilewright.pipeline import build_graph
from tilewright.targets import resolve_target

TARGETS = ["host", "aarch64:cortex-a76", "opencl", "opencl:nvidia"]


def check(network, target, folder, threads=1, l2_bytes=None):
    target = resolve_target(target)
    target = replace(target, cpu=replace(target.cpu, l2_bytes=l2_bytes or target.cpu.l2_bytes))
    run = tilewright.load(build_graph(network, target, folder), threads)["run"]
    for seed in range(2):
        arrays = sample(network, seed)
        results = run(*arrays)
        assert_close(results if isinstance(results, tuple) else [results], outputs(network, arrays))
    return run.record


def mobile_blocks(seed):
    """Images that are large beside a 16 KB cache."""
    rng, m = random.Random(seed), Maker(seed)
    x = m.input(1, rng.randint(90, 130), rng.randint(9, 14), 4)
    for stride in 1, 2:
        y = m.op("conv2d", x, filters=rng.choice([8, 11]), kernel=1, activation="relu6")
        keys = {"kernel": rng.choice([3, 5]), "dilation": rng.choice([1, 1, 2]), "stride": stride}
        y = m.op("depthwise_conv2d", y, padding="same", **keys)
        y = m.op("conv2d", y, filters=4, kernel=1)
        x = m.binary("add", x, y) if stride == 1 else y
    return m.network(x)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]
)
def test_chains_run_in_bands(seed, tmp_path):
    record = check(mobile_blocks(seed), TARGETS[seed % 2], tmp_path, threads=2, l2_bytes=16384)
    assert any("bands" in layer.summary for layer in record.layers)


@pytest.mark.parametrize(("seed", "target"), list(enumerate(TARGETS)))
def test_a_random_network(seed, target, tmp_path):
    check(random_network(seed, length=16), target, tmp_path, threads=2)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(10, 30))
def test_many_random_networks(seed, target, tmp_path):
    check(random_network(seed * 4 + TARGETS.index(target), length=20), target, tmp_path)
