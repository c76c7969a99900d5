"""Pinning, completing and sampling configs."""

import random

import pytest

from tilewright import Error
from tilewright.ir import Node
from tilewright.ops import Conv2d, Gemm
from tilewright.schedules import Space
from tilewright.targets import CPUS, GPUS, resolve_target

NODE = Node("fc", Gemm(m=49, n=160, k=960))


@pytest.mark.parametrize("name", [*CPUS, *GPUS])
def test_the_rule_gives_a_config_that_the_tuner_would_try(name):
    space = Space(NODE, resolve_target(name))
    assert space.refusal(space.default()) is None


@pytest.mark.parametrize("core", ["cortex-a53", "cortex-a55", "cortex-a76", "apple-m4"])
@pytest.mark.parametrize("kernel", [1, 3])
def test_every_schedule_that_is_offered_has_a_rule(core, kernel):
    node = Node("conv", Conv2d(input=(1, 4, 8, 8), filters=8, kernel=kernel, layout="NCHW"))
    space = Space(node, resolve_target(f"aarch64:{core}"))
    assert ("planar" if kernel == 1 else "winograd") in space.schedules
    for name in space.schedules:
        assert space.complete({"schedule": name}).keys() == {"schedule", *space.knobs(name)}


@pytest.mark.parametrize("name", ["aarch64", "x86-64:haswell", "x86-64:znver4", "opencl:nvidia"])
@pytest.mark.parametrize("m", [1, 2, 3])
def test_the_rule_serves_a_classifier_with_transposed_weights(name, m):
    node = Node("fc", Gemm(m=m, n=1000, k=512, transpose_b=True, bias=True))
    space = Space(node, resolve_target(name))
    assert space.refusal(space.default()) is None


@pytest.mark.parametrize("name", ["aarch64", "x86-64:haswell", "opencl:mali-g78", "opencl:nvidia"])
def test_acl_keys_can_be_pinned_on_every_target(name):
    pinned = {"variant": "reshaped_rhs", "m0": 4, "n0": 4, "k0": 4, "h0": 16}
    assert Space(NODE, resolve_target(name)).complete(pinned).items() >= pinned.items()


@pytest.mark.parametrize(
    ("pinned", "words"),
    [
        ({"m0": 11}, ["'fc'", "config.m0 = 11", "accepted: 1, 2"]),
        ({"m0": True}, ["config.m0 = True"]),
        ({"m_0": 4}, ["config.m_0", "accepted keys", "m0"]),
        ({"schedule": "movement"}, ["'movement'", "accepted: contraction"]),
    ],
)
def test_a_bad_pin_is_refused_with_what_is_accepted(pinned, words):
    with pytest.raises(Error) as refusal:
        Space(NODE, resolve_target("aarch64")).complete(pinned)
    assert all(word in str(refusal.value) for word in words)


@pytest.mark.parametrize("name", ["aarch64", "opencl"])
def test_samples_are_valid_canonical_and_varied(name):
    space, rng = Space(NODE, resolve_target(name)), random.Random(0)
    samples = [space.sample(rng) for _ in range(40)]
    assert all(space.refusal(s) is None and space.canonical(s) == s for s in samples)
    assert {s.get("variant") for s in samples} >= {"native", "reshaped_rhs", "reshaped"}


@pytest.mark.parametrize(
    ("typed", "name"), [("ARM64", "aarch64"), ("x86_64:Haswell", "x86-64:haswell")]
)
def test_targets_as_people_type_them(typed, name):
    assert resolve_target(typed).name == name
