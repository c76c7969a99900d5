"""Draws cases that no default rule was fitted to, with shapes like those of real models."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, count, islice
from random import Random

from benchmarks import suite
from benchmarks.case import Case

# The sizes of most of the suite. The cycle model takes seconds for each side at the upper ends.
_MOST_MULTIPLY_ADDS = 60_000_000
_BYTES = range(16 << 10, 6 << 20)
_RESOLUTIONS = (96, 128, 160, 192, 240, 257, 260, 299, 320, 384, 416, 513)


def draw(seed: int, number: int, models: Sequence[Case]) -> list[Case]:
    """Each case has the operator, type and layout of one of `models`, so that the mixes are alike.

    Every operator comes once before any comes twice. A larger `number` only adds cases.
    """
    rng = Random(seed)
    one_of_each = {model.operator.op: model for model in rng.sample(models, len(models))}
    chosen = chain(one_of_each.values(), (rng.choice(models) for _ in count()))
    taken, cases = {model.name for model in models}, []
    for model in islice(chosen, number):
        keys: dict[str, object] = {"dtype": model.operator.dtype}
        if getattr(model.operator, "layout", None) == "NCHW":
            keys |= suite.NCHW
        candidates = (_DRAWS[model.operator.op](rng, **keys) for _ in count())
        drawn = next(case for case in candidates if case.name not in taken and _fits(case))
        cases.append(replace(drawn, is_fresh=True))
        taken.add(drawn.name)
    return sorted(cases, key=lambda case: list(_DRAWS).index(case.operator.op))


def _fits(case: Case) -> bool:
    return case.multiply_adds <= _MOST_MULTIPLY_ADDS and case.bytes in _BYTES


def _channels(rng: Random, typical: int) -> int:
    """Mostly a multiple of 8, as width multipliers are rounded. A pruned model has any number."""
    step = rng.choice((8, 8, 8, 1))
    return step * max(1, round(typical * 2 ** rng.uniform(-1.5, 1.5) / step))


def _image(rng: Random) -> tuple[int, int, int]:
    """A feature map: each stage of a model halves the sides and doubles the channels."""
    shrink, side = 2 ** rng.randint(1, 5), rng.choice(_RESOLUTIONS)
    width = rng.choice((side, side, side * 4 // 3))
    return -(-side // shrink), -(-width // shrink), _channels(rng, 12 * shrink)


def _activation(rng: Random) -> dict[str, str]:
    return rng.choice(({}, suite.RELU, suite.RELU6))


def _matrix(rng: Random) -> tuple[int, int]:
    """The input of a pointwise convolution, a transformer's layer or a classifier."""
    height, width, channels = _image(rng)
    pointwise = height * width, channels
    tokens = rng.randint(8, 200), 64 * rng.randint(2, 12)
    return rng.choice((pointwise, pointwise, tokens, (1, _channels(rng, 1024))))


def _gemm(rng: Random, **keys: object) -> Case:
    m, k = _matrix(rng)
    return suite.gemm(m, _channels(rng, k), k, bias=True, **_activation(rng), **keys)


def _compressed_gemm(rng: Random, **_: object) -> Case:
    m, n, k = rng.choice((1, rng.randint(8, 200))), 64 * rng.randint(2, 24), 64 * rng.randint(2, 12)
    return suite.compressed(rng.choice([*suite.COMPRESSED]), m, n, k)


def _attention(rng: Random, **keys: object) -> Case:
    """An encoder's layer, or a decoder's step."""
    kv_heads, n, d = rng.randint(1, 6), rng.randint(8, 400), rng.choice((32, 64, 64, 128))
    heads = kv_heads * rng.choice((1, 2, 4))
    return suite.attention(heads, rng.choice((1, n)), n, d, kv_heads, **keys)


def _depthwise(rng: Random, **keys: object) -> Case:
    kernel, stride = rng.choice(((3, 1), (3, 1), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1)))
    return suite.depthwise(_image(rng), kernel, stride, **_activation(rng), **keys)


def _conv(rng: Random, **keys: object) -> Case:
    side = rng.choice(_RESOLUTIONS)
    if rng.random() < 0.25:  # a stem
        shape, filters = (side, side, 3), _channels(rng, 24)
        kernel, stride = rng.choice((3, 3, 5, 7)), 2
    else:
        shape = _image(rng)
        filters = _channels(rng, shape[2])
        kernel, stride = rng.choice(((3, 1), (3, 1), (3, 1), (3, 2), (1, 2), (5, 1)))
    return suite.conv(shape, filters, kernel, stride, **_activation(rng), **keys)


def _pool(rng: Random, **keys: object) -> Case:
    kernel, stride = rng.choice(((2, 2), (3, 2), (3, 1)))
    return suite.pool(_image(rng), rng.choice(("max", "average")), kernel, stride, **keys)


def _im2col(rng: Random, **keys: object) -> Case:
    return suite.sliding("im2col", _image(rng), rng.choice((3, 3, 5)), rng.choice((1, 2)), **keys)


def _space_to_batch(rng: Random, **keys: object) -> Case:
    """Padded as before a dilated 3x3 convolution."""
    shape, block = _image(rng), rng.choice((2, 4))
    padding = block, block + -shape[0] % block, block, block + -shape[1] % block
    title = f"block={block}"
    return suite.on_image("space_to_batch", shape, title, block=block, padding=padding, **keys)


def _batch_to_space(rng: Random, **keys: object) -> Case:
    (height, width, channels), block = _image(rng), rng.choice((2, 4))
    shape = block * block, -(-height // block), -(-width // block), channels
    crop = 0, -height % block, 0, -width % block
    return suite.on_image("batch_to_space", shape, f"block={block}", block=block, crop=crop, **keys)


def _stack(rng: Random, **keys: object) -> Case:
    return suite.stack(rng.randint(2, 6), _image(rng), rng.randint(0, 3), **keys)


def _reshape_lhs(rng: Random, **keys: object) -> Case:
    return suite.reshape_lhs(*_matrix(rng), *rng.choices((4, 8), k=2), v0=2, **keys)


def _reshape_rhs(rng: Random, **keys: object) -> Case:
    _, k = _matrix(rng)
    block = rng.choices((4, 8), k=2)
    return suite.reshape_rhs(k, _channels(rng, k), *block, h0=4, transpose=True, **keys)


_DRAWS: dict[str, Callable[..., Case]] = {
    "gemm": _gemm,
    "compressed_gemm": _compressed_gemm,
    "attention": _attention,
    "depthwise_conv2d": _depthwise,
    "conv2d": _conv,
    "pool2d": _pool,
    "im2col": _im2col,
    "space_to_batch": _space_to_batch,
    "batch_to_space": _batch_to_space,
    "stack": _stack,
    "gemm_reshape_lhs": _reshape_lhs,
    "gemm_reshape_rhs": _reshape_rhs,
}
