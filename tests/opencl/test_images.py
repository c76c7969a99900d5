"""Weights that are read through an image: their values, and the wrapper's care of the image."""

from dataclasses import replace

import numpy as np
import pytest
from support.cases import assert_all_right, case, quantized
from support.networks import Maker, build_graph, outputs, sample
from support.sanitized import run_sanitized

import tilewright
from tilewright.artifact.images import ImageShape
from tilewright.codegen.lower import lower
from tilewright.ir import Node
from tilewright.measure.devices.device import Device
from tilewright.ops import Gemm
from tilewright.schedules import Space
from tilewright.targets import resolve_target
from tilewright.tuning.configs import objection

TARGET = resolve_target("opencl:mali-g610")
IMAGE = {"image": True}
TILE = IMAGE | {"variant": "reshaped_rhs", "m0": 4, "n0": 4, "k0": 16, "slices": 1, "split_k": 1}
INPUT = {"input_image": True}
WINDOW = {"kernel": 3, "padding": "same", "bias": True}


def reads_image(node, config):
    return lower(node, TARGET, config, "p").reads("texels")


@pytest.mark.parametrize("prefix", [(), ("oclgrind", "--data-races")], ids=["pocl", "oclgrind"])
def test_every_type_and_schedule(prefix):
    cases = [
        case(TARGET, "gemm", TILE, m=9, n=11, k=19, dtype="float16"),
        case(
            TARGET, "conv2d", TILE, input=(1, 3, 4, 16), filters=5, **WINDOW, **quantized("int8", 5)
        ),
        case(TARGET, "depthwise_conv2d", IMAGE | {"lanes": 4}, input=(1, 3, 3, 8), **WINDOW),
    ]
    assert all(reads_image(kernel.node, kernel.config) for kernel in cases)
    assert_all_right(cases, TARGET, Device(prefix))


@pytest.mark.parametrize("prefix", [(), ("oclgrind", "--data-races")], ids=["pocl", "oclgrind"])
def test_a_trial_reads_a_layers_input_as_an_image(prefix):
    cases = [
        case(TARGET, "conv2d", TILE | INPUT, input=(1, 3, 4, 16), filters=8, **WINDOW),
        case(TARGET, "pool2d", INPUT | {"lanes": 4}, input=(1, 4, 4, 8), kind="max", kernel=2),
    ]
    cases = [replace(c, node=replace(c.node, has_inner_input=True)) for c in cases]
    assert all(lower(c.node, TARGET, c.config, "p").reads("input_texels") for c in cases)
    assert_all_right(cases, TARGET, Device(prefix))


def test_a_callers_input_stays_a_buffer():
    space = Space(node := Node("kernel", Gemm(m=8, n=8, k=64)), TARGET)
    config = space.complete(TILE | INPUT)
    assert not space.canonical(config)["input_image"]
    assert not lower(node, TARGET, config, "p").reads("input_texels")


def test_no_kernel_writes_a_buffer_that_it_reads_as_an_image():
    """A run that packs for itself has its weights and its partial sums in one workspace."""
    operator, split = Gemm(m=8, n=8, k=512), TILE | {"split_k": 2}
    alone, computed = Node("alone", operator), Node("layer", operator, is_layer=True)
    assert not reads_image(alone, Space(alone, TARGET).complete(split))
    assert "image" not in Space(computed, TARGET).default()
    constant = Node("layer", operator, is_layer=True, has_constant_weights=True)
    assert reads_image(constant, Space(constant, TARGET).complete(split))


def test_a_config_that_does_not_ask_for_an_image_keeps_its_packing():
    space = Space(node := Node("kernel", Gemm(m=512, n=500, k=500)), TARGET)
    assert not space.complete({"variant": "reshaped_rhs"})["image"]
    recorded = {key: value for key, value in space.default().items() if "image" not in key}
    assert objection(space, recorded) is None
    assert not reads_image(node, recorded)


def test_a_padded_buffer_has_the_same_shape():
    for size in np.unique(np.geomspace(1, 2**31, 500).astype(int)).tolist():
        shape = ImageShape.over(size)
        assert size <= shape.bytes < size + 16 * shape.width
        assert ImageShape.over(shape.bytes) == shape
        assert max(shape) <= 16384


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    maker, complete = Maker(), Space.complete
    x = maker.op("conv2d", maker.input(1, 5, 6, 8), filters=32, **WINDOW)
    network = maker.network(maker.op("conv2d", x, filters=12, **WINDOW))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Space, "complete", lambda space, _: complete(space, TILE | {"k0": 4}))
        return network, build_graph(network, TARGET, tmp_path_factory.mktemp("net"))


def test_a_models_layers_share_an_image_of_its_constants(model):
    network, folder = model
    assert (folder / "src/net.cl").read_text().count("TEXELS texels_") == 2
    arrays = sample(network)
    got = tilewright.load(folder)["run"](*arrays)
    np.testing.assert_allclose(got, outputs(network, arrays)[0], atol=1e-3, rtol=0)


@pytest.fixture(scope="module")
def forked(tmp_path_factory):
    """Every layer that can reads its input as an image."""

    def pinned(space):
        return INPUT | (TILE | {"k0": 4} if "registers" in space.schedules else {})

    maker, complete = Maker(), Space.complete
    x = maker.op("conv2d", maker.input(1, 5, 6, 8), filters=16, **WINDOW)
    y = maker.op("depthwise_conv2d", x, **WINDOW)
    parts = [maker.op("conv2d", each, filters=8, **WINDOW) for each in (x, y)]
    joined = maker.op("conv2d", maker.op("concat", *parts, axis=3), filters=16, **WINDOW)
    network = maker.network(maker.op("conv2d", joined, filters=4, **WINDOW))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Space, "complete", lambda space, _: complete(space, pinned(space)))
        return network, build_graph(network, TARGET, tmp_path_factory.mktemp("forked"))


def test_intermediates_that_are_read_as_images_lie_outside_the_arena(forked):
    network, folder = forked
    assert "kSideCount = 3" in (folder / "src/net.c").read_text()
    run, arrays = tilewright.load(folder)["run"], sample(network)
    np.testing.assert_allclose(run(*arrays), outputs(network, arrays)[0], atol=1e-3, rtol=1e-4)
    assert tilewright.bench(folder)


def test_side_buffers_follow_the_arena_on_a_mock(forked, tmp_path):
    flags = ["-rdynamic", "-Wl,--wrap=malloc,--wrap=calloc"]
    run_sanitized([forked[1]], "opencl_sides.c", "address,undefined", tmp_path, flags)


def test_limits_and_failures_on_a_mock(model, tmp_path):
    kernels = {"mm": {"op": "gemm", "m": 8, "n": 64, "k": 64, "config": TILE}}
    library = tilewright.build({"name": "ops", "kernels": kernels}, TARGET.name, out=tmp_path / "o")
    flags = ["-rdynamic", "-Wl,--wrap=malloc,--wrap=calloc"]
    run_sanitized(
        [model[1], library.folder], "opencl_images.c", "address,undefined", tmp_path, flags
    )
