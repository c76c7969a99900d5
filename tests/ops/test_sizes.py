"""The arithmetic of run-time sizes, against Python's on integers and against a C compiler."""

import operator
import pickle
import random
import subprocess
from itertools import product

import pytest

from tilewright.artifact import sizes
from tilewright.artifact.size_text import c_text, parsed
from tilewright.artifact.sizes import Symbolic, Undecided

RANGES = {"a": (0, 9), "b": (1, 4), "in": (3, 40)}
A, B, H = (Symbolic.named(*each) for each in RANGES.items())
POINTS = [dict(zip(RANGES, p, strict=True)) for p in product((0, 1, 9), (1, 3, 4), (3, 17, 40))]


def draw(rng, depth):
    """A size, and the same formula on integers."""
    if not depth or rng.random() < 0.15:
        leaf = rng.choice([*RANGES, rng.randint(-4, 8)])
        return Symbolic.named(leaf, RANGES[leaf]) if leaf in RANGES else leaf, (
            lambda at: at.get(leaf, leaf)
        )
    (x, f), (y, g) = draw(rng, depth - 1), draw(rng, depth - 1)
    pairs = [(op, op) for op in (operator.add, operator.sub, operator.mul)]
    pairs += [(sizes.lesser, min), (sizes.greater, max)]
    if sizes.lowest(y) > 0:
        pairs += [(operator.floordiv, operator.floordiv), (operator.mod, operator.mod)] * 3
    symbolic, plain = rng.choice(pairs)
    return symbolic(x, y), lambda at: plain(f(at), g(at))


def test_normal_forms_keep_their_values_as_text_and_as_c(tmp_path):
    rng, lines = random.Random(0), []
    for _ in range(150):
        dim, formula = draw(rng, 3)
        read = parsed(str(dim), RANGES)
        assert pickle.loads(pickle.dumps(dim)) == dim
        for at in rng.sample(POINTS, 4):
            assert sizes.resolved(dim, at) == sizes.resolved(read, at) == formula(at), dim
            assert sizes.lowest(dim) <= formula(at) <= sizes.highest(dim)
            text = c_text(dim, lambda name, at=at: f"{at[name]}LL")
            lines.append(f'_Static_assert({text} == {formula(at)}, "");')
    (tmp_path / "sizes.c").write_text("\n".join(lines))
    subprocess.run(["gcc", "-fsyntax-only", "-w", tmp_path / "sizes.c"], check=True)


def test_one_size_computed_in_two_ways_is_equal():
    assert (A + B) * H == H * B + A * H
    assert (A + B) - B == A
    assert A * (A + B) * 384 // ((A + B) * 12) == A * 32
    assert ((H - 1) // 2 + 1 - 1) // 2 + 1 == (H + 3) // 4
    assert (H * 32 - 1) // 2 + 1 == H * 16
    assert sizes.lesser(H, 512) == H


def test_a_comparison_is_answered_only_where_the_bounds_decide_it():
    assert H > 2 and H % 4 < 4 and not B < 1
    assert sizes.compared(H % 2, "==", 0) not in (0, 1)
    with pytest.raises(Undecided, match="a < b"):
        _ = A < B


@pytest.mark.parametrize("text", ["", "a b", "a ** 2", "a / 2", "a // 0", "f(a, b)", "_a", "1.5"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="no size"):
        parsed(text)
