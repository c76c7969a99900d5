"""Views and the arena, checked in NumPy: nothing is compiled here."""

import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support.networks import Maker, assert_close, outputs, sample
from support.random_networks import random_network

from tilewright.ops.reshape import reshaped
from tilewright.ops.transpose import transposed
from tilewright.passes import optimise
from tilewright.planning.arena import plan_arena
from tilewright.planning.storage import Block, arrange


def in_arena(step):
    return [p.block for p in step.operands if p.block.port is None and p.block.data is None]


def execute(network, arrays):
    """Runs each step's reference on the memory that the plan gives it."""
    steps = arrange(network)
    arena = plan_arena([in_arena(step) for step in steps])
    memory = np.full(arena.size // 4, np.nan, np.float32)
    results = [np.full(value.shape, np.nan, np.float32) for value in network.outputs.values()]

    def tensor(place, shape):
        block = place.block
        if block.port is not None:
            flat = [*arrays, *results][block.port].reshape(-1)
        else:
            flat = memory[arena.offsets[block] // 4 :] if block.data is None else block.data.ravel()
        return as_strided(flat[place.view.offset :], shape, [4 * s for s in place.view.strides])

    for step in steps:
        *inputs, output = map(tensor, step.operands, (t.shape for t in step.operator.tensors()))
        assert not any(np.shares_memory(output, array) for array in inputs)
        output[...] = step.operator.reference(*inputs)
    return results


@pytest.mark.parametrize("seed", range(150))
def test_a_planned_network_computes_what_the_plain_one_does(seed):
    network = random_network(seed)
    arrays = sample(network)
    assert_close(execute(optimise(network), arrays), outputs(network, arrays))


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
