"""Random float networks that mix layouts, views, branches and shared values."""

import random
from math import prod

from support.networks import Maker

from tilewright.errors import Error
from tilewright.ops.reshape import reshaped
from tilewright.ops.transpose import transposed


def random_network(seed, length=12):
    rng, m = random.Random(seed), Maker(seed)
    values = [m.input(1, *(rng.randint(2, 9) for _ in range(3)))]
    while len(values) <= length:
        x = rng.choice(values[-3:])
        try:
            y = rng.choice(_STEPS)(rng, m, x, values)
        except Error:  # such as a window that is larger than its image
            continue
        if y.size < 5000:
            values.append(y)
    return m.network(values[-1], *rng.choices(values, k=rng.randint(0, 2)))


def _window(rng, m, x, values):
    op, keys = rng.choice(
        [
            ("conv2d", {"filters": rng.randint(1, 9), "bias": rng.random() < 0.5}),
            ("depthwise_conv2d", {"bias": rng.random() < 0.5}),
            ("pool2d", {"kind": rng.choice(["max", "average"])}),
        ]
    )
    keys |= {"kernel": rng.choice([1, 2, 3]), "stride": rng.choice([1, 1, 2])}
    keys |= {"padding": rng.choice(["same", "valid"]), "layout": rng.choice(["NHWC", "NCHW"])}
    return m.op(op, x, **keys)


def _pointwise(rng, m, x, values):
    if rng.random() < 0.3:
        return m.unary(rng.choice(["sigmoid", "tanh", "abs"]), x)
    alike = [value for value in values if value.shape == x.shape]
    broadcast = m.weights(*(rng.choice([1, size]) for size in x.shape), low=0.5)
    return m.binary(rng.choice(["add", "multiply"]), x, rng.choice([*alike, broadcast]))


def _matmul(rng, m, x, values):
    *outer, rows, depth = x.shape
    a, keys = reshaped(x, (prod(outer), rows, depth)), {"batch": prod(outer), "m": rows, "k": depth}
    operands = [a, transposed(a, (0, 2, 1))][: rng.randint(1, 2)]
    return reshaped(m.op("gemm", *operands, n=rows, **keys), (*outer, rows, rows))


def _transpose(rng, m, x, values):
    return transposed(x, rng.sample(range(4), 4))


def _reshape(rng, m, x, values):
    return reshaped(x, rng.sample(x.shape, 4))


def _slice(rng, m, x, values):
    ends = [rng.choice([(0, n, 1), (n // 3, n, 1), (0, n, 2), (-1, -n - 1, -1)]) for n in x.shape]
    start, stop, step = zip(*ends, strict=True)
    return m.op("slice", x, start=start, stop=stop, step=step)


def _concat(rng, m, x, values):
    alike = [value for value in values if value.shape == x.shape] + [m.weights(*x.shape)]
    return m.op("concat", x, *rng.choices(alike, k=rng.randint(1, 2)), axis=rng.randrange(-4, 4))


def _pad(rng, m, x, values):
    return m.op("pad", x, padding=[[0, 0], *([rng.randint(0, 1), 1] for _ in "yx"), [0, 0]])


def _rows(rng, m, x, values):
    axis = rng.randrange(4)
    if rng.random() < 0.5:
        return m.op("softmax", x, axis=axis)
    return m.op("reduce", x, axes=[axis], function=rng.choice(["mean", "max"]))


_STEPS = (
    *[_window, _pointwise] * 3,
    *[_transpose, _reshape, _concat] * 2,
    *(_matmul, _slice, _pad, _rows),
)
