"""Views and the arena, checked in NumPy: nothing is compiled here."""

import random

import numpy as np
import pytest
from support.networks import Maker, assert_close, sample, tolerance
from support.random_networks import TYPE_MIXES, random_network

from tilewright.ops.reshape import reshaped
from tilewright.ops.transpose import transposed
from tilewright.passes import optimise
from tilewright.planning.arena import plan_arena
from tilewright.planning.storage import Block, arrange


def in_arena(step):
    return [p.block for p in step.operands if p.block.port is None and p.block.data is None]


def execute(network, arrays):
    """Runs each step's reference on the memory that the plan gives it. Gives the outputs, and
    each labelled result."""
    steps = arrange(network)
    arena = plan_arena([in_arena(step) for step in steps])
    memory = np.full(arena.size, 255, np.uint8)
    results = [np.full(value.shape, 99).astype(value.dtype) for value in network.outputs.values()]

    def tensor(place, kind):
        block, size = place.block, np.dtype(kind.dtype).itemsize
        if block.port is not None:
            held = np.asarray([*arrays, *results][block.port])
        elif block.data is not None:
            held = np.ascontiguousarray(block.data)
        else:
            held = memory[arena.offsets[block] :][: block.nbytes]
        strides = [size * stride for stride in place.view.strides]
        return np.ndarray(kind.shape, kind.dtype, held, size * place.view.offset, strides)  # checks

    labelled = []
    for step in steps:
        *inputs, output = map(tensor, step.operands, step.operator.tensors())
        assert not any(np.shares_memory(output, array) for array in inputs)
        output[...] = step.operator.reference(*inputs)
        if label := step.value.label:
            labelled.append((label.name, output.transpose(label.axes or range(output.ndim)).copy()))
    return results, labelled


@np.errstate(all="ignore")
def check(network):
    arrays = sample(network)
    results, labelled = execute(optimise(network), arrays)
    known = network.evaluate(*arrays)
    assert_close(results, [known[value] for value in network.outputs.values()], tolerance(network))
    named = {value.label.name: array for value, array in known.items() if value.label}
    for name, held in labelled:
        assert_close([held.ravel()], [named[name].ravel()], tolerance(network))


@pytest.mark.parametrize("dtypes", TYPE_MIXES, ids="-".join)
def test_a_planned_network_computes_what_the_plain_one_does(dtypes):
    for seed in range(40):
        check(random_network(seed, dtypes=dtypes))


def test_attention_moves_no_data():
    m = Maker()
    x = m.input(6, 8)

    def heads(axes):
        y = transposed(reshaped(m.op("gemm", x, m=6, n=8, k=8), (1, 6, 2, 4)), (0, *axes))
        return reshaped(y, y.shape[1:])

    scores = m.op("gemm", heads((2, 1, 3)), heads((2, 3, 1)), batch=2, m=6, n=6, k=4)
    mixed = m.op("gemm", m.op("softmax", scores, axis=2), heads((2, 1, 3)), batch=2, m=6, n=4, k=6)
    y = m.op("gemm", reshaped(transposed(mixed, (1, 0, 2)), (6, 8)), m=6, n=8, k=8)
    assert {step.operator.op for step in arrange(m.network(y))} == {"gemm", "softmax"}


def test_concat_and_slice_are_views():
    m = Maker()
    x = m.input(1, 4, 4, 3)
    both = m.op("concat", m.unary("exp", x), m.unary("tanh", x), axis=3)
    part = m.op("slice", both, start=[0, 1, 0, 2], stop=[1, 4, 4, 5])
    assert [step.operator.op for step in arrange(m.network(m.unary("abs", part)))] == ["unary"] * 3


def test_a_dense_block_copies_nothing():
    m = Maker()
    parts = [m.op("conv2d", m.input(1, 3, 6, 6), filters=4, kernel=1, layout="NCHW")]
    for _ in range(5):
        y = m.unary("relu", m.op("concat", *parts, axis=1))
        parts.append(m.op("conv2d", y, filters=2, kernel=3, padding=1, layout="NCHW"))
    network = m.network(m.op("reduce", m.op("concat", *parts, axis=1), axes=[2, 3]))
    check(network)
    assert "reshape" not in {step.operator.op for step in arrange(optimise(network))}


@pytest.mark.parametrize("seed", range(20))
def test_an_arena_is_near_its_peak_and_live_blocks_never_overlap(seed):
    rng = random.Random(seed)
    blocks = [Block(rng.choice([1, 1, 2, 3, 6]) * rng.choice([1000, 4000])) for _ in range(60)]
    # A chain with skip connections, as models are.
    uses = [
        {blocks[i], blocks[i - 1], blocks[max(0, i - rng.choice([1, 1, 1, 3, 4]))]}
        for i in range(1, 60)
    ]
    arena = plan_arena([sorted(used, key=blocks.index) for used in uses])
    for time in range(len(uses)):
        live = set().union(*uses[: time + 1]) & set().union(*uses[time:])
        spans = sorted((arena.offsets[block], block.nbytes) for block in live)
        ends = [start + size for start, size in spans]
        assert all(end <= start for end, (start, _) in zip(ends, spans[1:], strict=False))
        assert ends[-1] <= arena.size
    assert arena.size <= 1.1 * arena.live
