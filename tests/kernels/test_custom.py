"""A user's own TE is computed as stock TVM computes it, or refused by name."""

import random
import re
from dataclasses import replace

import pytest
from support.cases import assert_all_right
from support.custom import TARGETS, Custom, RowSums, decorated, under_every_schedule
from support.custom_definitions import COMPUTED, GENERAL, REFUSED
from support.random_te import random_program

from tilewright import Error
from tilewright.codegen.lower import listing
from tilewright.ir import Node
from tilewright.measure.candidates import Case
from tilewright.schedules import Space
from tilewright.targets import resolve_target


@pytest.mark.parametrize("name", TARGETS)
def test_these_are_computed(name):
    target = resolve_target(name)
    operators = [Custom(name=op) for op in COMPUTED]
    assert_all_right([c for op in operators for c in under_every_schedule(op, target)], target)


@pytest.mark.slow
def test_these_are_computed_by_default():
    assert_all_right([Case(Node(op, Custom(name=op))) for op in GENERAL], resolve_target("host"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["host", "aarch64:cortex-a76", "opencl"])
def test_these_are_computed_under_any_config_and_strides(name):
    target, rng = resolve_target(name), random.Random(0)
    cases = [c for op in GENERAL for c in under_every_schedule(Custom(name=op), target, rng)]
    for operator in (Custom(name=op) for op in GENERAL):
        strided = frozenset(tensor.name for tensor in operator.tensors())
        cases.append(Case(Node("kernel", operator, strided)))
    assert_all_right(cases, target)


def test_the_general_schedule_is_vector_code():
    node, target = Node("kernel", Custom(name="product_of_products")), resolve_target("aarch64")
    config = Space(node, target).default()
    assert config["schedule"] == "general"
    assert re.search(r"fmla\s+v\d+\.4s", listing(node, target, config).code)


@pytest.mark.parametrize("name", TARGETS)
def test_run_time_sizes(name):
    target = resolve_target(name)
    cases = [c for shift in (0, 1) for c in under_every_schedule(RowSums(shift=shift), target)]
    assert_all_right([replace(case, sizes={"m": 11}) for case in cases], target)


@pytest.mark.parametrize("op", REFUSED)
def test_these_are_refused(op):
    with pytest.raises(Error, match=f"cannot compile custom, which has {REFUSED[op][0]}"):
        Space(Node("kernel", Custom(name=op)), resolve_target("host"))


@pytest.mark.parametrize(
    ("name", "seeds"),
    [
        # Four-digit seeds have integer weights behind guards, and positions in their epilogues.
        ("host", [1029, 1225]),
        pytest.param("host", [1, 1338], marks=pytest.mark.slow),
        ("opencl", [1198]),
        *(
            pytest.param(name, range(100 * i, 100 * i + 100), marks=pytest.mark.slow)
            for i, name in enumerate(["host", "aarch64:cortex-a76", "opencl", "opencl:nvidia"], 1)
        ),
    ],
)
def test_random_products_are_right(name, seeds):
    target, cases = resolve_target(name), []
    for seed in seeds:
        cases += under_every_schedule(Custom(name=seed), target, random.Random(seed))
    assert_all_right(cases, target)


@pytest.mark.parametrize(
    ("name", "seeds"),
    [
        ("host", [*range(5), 60]),  # with AVX-512, the last needs `_mend_masks`
        *(
            pytest.param(name, range(50 * i, 50 * i + 50), marks=pytest.mark.slow)
            for i, name in enumerate(["host", "aarch64:cortex-a76", "opencl"], 1)
        ),
    ],
)
def test_random_programs_are_right(name, seeds):
    """As one kernel under a config at random, and as the decorator splits them."""
    target, cases = resolve_target(name), []
    for seed in seeds:
        node = Node("kernel", Custom(name=(seed,)))
        cases.append(Case(node, Space(node, target).sample(random.Random(seed))))
        cases.append(Case(Node("kernel", decorated(f"random{seed}", *random_program(seed)))))
    assert_all_right(cases, target)
