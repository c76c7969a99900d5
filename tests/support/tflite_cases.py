"""For each TFLite operator, a function that adds a random use of it to a model."""

from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from support.chance import between, flip, pick
from support.tflite_models import Builder, quantization
from support.tflite_sparse import sparse_constant

FLOAT, BYTES = ("float32",), ("int8", "uint8")
REAL, SIGNED, WHOLE = (*FLOAT, *BYTES), (*FLOAT, "int8"), ("int32", "int64")


class Case(Builder):
    def __init__(self, name, dtype, seed):
        super().__init__()
        self.name, self.dtype = name, dtype
        self.rng = np.random.default_rng([seed, *f"{name} {dtype}".encode()])
        CASES[name][0](self)

    def shape(self, least=1, most=4):
        return between(self.rng, 1, 5, between(self.rng, least, most))

    def array(self, shape, dtype=None):
        dtype = dtype or self.dtype
        if dtype == "float32":
            return self.rng.uniform(-4, 4, shape).astype(dtype)
        octets = self.rng.integers(0, 256, shape, np.uint8)
        return np.asarray(octets < 128 if dtype == "bool" else octets.view(np.int8).astype(dtype))

    def qparams(self, factor=1, dtype=None, spread=100):
        """Powers of two make ties, and round numbers miss them by a float32's last bit."""
        if (dtype := dtype or self.dtype) not in BYTES:
            return None
        scale = pick(
            self.rng, 2**-5, self.rng.uniform(0.01, 0.1), *self.rng.integers(1, 11, 2) / 100
        )
        return quantization(
            scale * factor, 128 * (dtype == "uint8") + between(self.rng, -spread, spread)
        )

    def x(self, shape):
        return self.input(self.array(shape), self.qparams())

    def bytes(self):
        return np.arange(256).astype(self.dtype)

    def image(self, channels=None):
        shape = pick(self.rng, 1, 2), *between(self.rng, 5, 9, 2), channels or 3
        return self.x(shape), shape

    def add(self, *inputs, **keys):
        return self.node(self.name, *inputs, **keys)

    def activation(self):
        return {"fusedActivationFunction": pick(self.rng, 0, 0, 1, 2, 3)}

    def window(self, dilated=True):
        names = "strideH", "strideW", *("dilationHFactor", "dilationWFactor") * dilated
        keys = {name: between(self.rng, 1, 2 if "dilation" in name else 3) for name in names}
        return keys | {"padding": between(self.rng, 0, 1), **self.activation()}

    def weights(self, x, shape, axis):
        """With a bias, and the encoding that makes the results spread over their range."""
        if self.dtype == "float32":
            return self.constant(self.array(shape)), self.constant(self.array(shape[axis])), None
        each = self.dtype == "int8" and flip(self.rng)
        scale = self.rng.uniform(0.002, 0.004, shape[axis]) if each else self.qparams(2**-4).scale
        zero_point = between(self.rng, 100, 150) if self.dtype == "uint8" else 0
        weights = self.constant(self.array(shape), quantization(scale, zero_point, axis))
        bias = self.rng.integers(-2000, 2000, shape[axis], np.int32)
        bias = self.constant(bias, quantization(x.qparams.scale * weights.qparams.scale))
        return weights, bias, self.qparams(2, spread=40)


def _unary(case, options=None, positive=False, **fields):
    x, source = case.bytes() if case.dtype in BYTES else case.array(case.shape(0)), case.qparams()
    if positive:
        x = np.maximum(x, source.zeroPoint[0]) if source else abs(x)
    target = case.qparams()
    if source and case.name == "LOGISTIC":
        target = quantization(1 / 256, -128 * (case.dtype == "int8"))
    case.add(case.input(np.asarray(x), source), qparams=target, options=options, **fields)


def _operands(case):
    """Every pair of bytes, or two shapes that broadcast."""
    if case.dtype in BYTES:
        a, b = case.bytes()[:, None], case.bytes()
        return np.broadcast_arrays(a, b) if flip(case.rng) or case.name == "PRELU" else (a, b)
    shape = case.shape()
    other = [size if flip(case.rng) else 1 for size in shape[between(case.rng, 0, len(shape)) :]]
    return case.array(shape), case.array(other)


def _binary(case, options=None, to=None, revise=lambda a, b: (a, b)):
    a, b = (case.input(np.asarray(x), case.qparams()) for x in revise(*_operands(case)))
    keys = case.activation() if options and case.dtype != "int64" else {}
    target = None if to else case.qparams(pick(case.rng, 1, 4))
    case.add(a, b, options=options, to=to, qparams=target, **keys)


def _alike(case):
    """Two plain tensors of one shape."""
    case.add(*(case.input(case.array((5, 40))) for _ in "ab"))


def _extreme(case):
    qparams = case.qparams()
    case.add(*(case.input(x, qparams) for x in _operands(case)))


def _divisible(a, b):
    return a, np.where(b == 0, b + 3, b)


def _power(case):
    x = case.input(abs(case.array(case.shape())))
    case.add(x, np.float32(pick(case.rng, 2, 3, 0.5, -1.25)))


def _select(case):
    shape, qparams = case.shape(2), case.qparams()
    own = pick(case.rng, shape, shape[:1] if case.name == "SELECT" else shape[1:])
    choices = [case.input(case.array(shape), qparams) for _ in "ab"]
    case.add(case.input(case.array(own, "bool")), *choices, to=case.dtype, qparams=qparams)


def _cast(case):
    x = case.array(case.shape())
    to = pick(case.rng, *FLOAT, *WHOLE, *BYTES, "bool")
    if x.dtype.kind == "f" and to in (*WHOLE, *BYTES):
        x.flat[0] = np.nan
    case.add(case.input(abs(x) if x.dtype.kind == "f" and to == "uint8" else x), to=to)


def _quantize(case):
    to = pick(case.rng, *BYTES)
    target = case.qparams(dtype=to)
    ties = np.arange(-700, 700, dtype=np.float32) / 4 * target.scale
    x = case.input(case.bytes() if case.dtype in BYTES else ties, case.qparams())
    case.add(x, to=to, qparams=target)


def _dequantize(case):
    """An input, and weights."""
    if case.dtype == "float16":
        weights = case.constant(case.array((4, 3), "float32").astype(np.float16))
    else:
        scales, axis = pick(case.rng, ([0.1, 0.2, 0.3], 1), ([0.1, 0.2, 0.3, 0.7], 0), ([0.3], 0))
        zero_points = between(case.rng, 0, 99, len(scales))
        weights = case.constant(case.array((4, 3)), quantization(scales, zero_points, axis))
        case.add(case.input(case.bytes(), case.qparams()), to="float32")
    case.node("ADD", case.input(case.array(3, "float32")), case.add(weights, to="float32"))


def _conv(case):
    groups = pick(case.rng, 1, 1, 2)
    x, _ = case.image(3 * groups)
    weights, bias, target = case.weights(x, (4, *between(case.rng, 1, 3, 2), 3), 0)
    case.add(x, weights, bias, options="Conv2D", qparams=target, **case.window())


def _depthwise(case):
    (x, _), multiplier = case.image(), pick(case.rng, 1, 2)
    weights, bias, target = case.weights(x, (1, *between(case.rng, 1, 3, 2), 3 * multiplier), 3)
    keys = case.window() | {"depthMultiplier": multiplier}
    case.add(x, weights, bias, options="DepthwiseConv2D", qparams=target, **keys)


def _transpose_conv(case):
    (x, shape), keys, kernel = case.image(), case.window(False), between(case.rng, 1, 5, 2)
    stride = np.array([keys["strideH"], keys["strideW"]])
    plane = np.multiply(shape[1:3], stride) - case.rng.integers(0, stride)
    plane += (np.array(kernel) - 1) * keys["padding"]
    weights, bias, target = case.weights(x, (4, *kernel, 3), 0)
    keys |= {"options": "TransposeConv", "to": case.dtype, "qparams": target}
    case.add([shape[0], *plane, 4], weights, x, *[bias] * flip(case.rng), **keys)


def _conv3d(case):
    shape, kernel, stride = (between(case.rng, *ends, 3) for ends in ((5, 7), (1, 3), (1, 3)))
    x, bias, keys = case.x((2, *shape, 3)), case.array(4), {"padding": between(case.rng, 0, 1)}
    keys |= {"options": "Conv3D"} | dict(
        zip(("strideD", "strideH", "strideW"), stride, strict=True)
    )
    if case.name == "CONV_3D":
        keys |= {"dilationDFactor": between(case.rng, 1, 2), **case.activation()}
        case.add(x, case.array((*kernel, 3, 4)), bias, **keys)
    else:
        sides = np.multiply(shape, stride) - case.rng.integers(0, stride)
        sides += (np.array(kernel) - 1) * keys["padding"]
        case.add([2, *sides, 4], case.array((*kernel, 4, 3)), x, bias, **keys)


def _fully_connected(case):
    keeps = flip(case.rng)
    x = case.x((3, 200, 6) if keeps else pick(case.rng, (600, 2, 3), (600, 6)))
    weights, bias, target = case.weights(x, (9, 6), 0)
    keys = {"options": "FullyConnected", "keepNumDims": keeps, **case.activation()}
    case.add(x, weights, pick(case.rng, bias, bias, None), qparams=target, **keys)


def _batch_matmul(case):
    flips = {"adjX": flip(case.rng), "adjY": flip(case.rng)}
    batches = pick(case.rng, ([], []), ([2], [2]), ([2, 3], []), ([2, 1], [3]), ([], [2]))
    a = case.x((*batches[0], *[20, 6][:: -1 if flips["adjX"] else 1]))
    b = case.x((*batches[1], *[6, 30][:: -1 if flips["adjY"] else 1]))
    case.add(a, b, options="BatchMatMul", qparams=case.qparams(16), **flips)


def _pool(case):
    (x, shape), keys = case.image(), case.window(False)
    kernel = shape[1:3] if flip(case.rng, 0.3) else between(case.rng, 1, 4, 2)
    case.add(x, options="Pool2D", filterHeight=kernel[0], filterWidth=kernel[1], **keys)


def _resize(case, options):
    x, shape = case.image()
    size = pick(
        case.rng, shape[1:3], np.multiply(shape[1:3], 2), *[between(case.rng, 1, 20, 2)] * 3
    )
    keys = pick(case.rng, {}, {"alignCorners": True}, {"halfPixelCenters": True})
    case.add(x, np.int32(size), options=options, **keys)


def _space_to_batch(case):
    block = between(case.rng, 1, 3, between(case.rng, 1, 2))
    margins = case.rng.integers(0, 2, (len(block), 2), np.int32)
    if case.name == "SPACE_TO_BATCH_ND":
        case.add(case.x((2, *np.multiply(block, 4) - margins.sum(1), 3)), block, margins)
    else:
        case.add(case.x((2 * np.prod(block), *[4] * len(block), 3)), block, margins)


def _reduce(case):
    shape = pick(case.rng, case.shape(), [2, 7, 7, 20])
    axes = pick(case.rng, between(case.rng, -len(shape), len(shape) - 1, 2), [-1])
    axes = [1, 2] if len(shape) == 4 and flip(case.rng) else axes
    target = case.qparams() if case.name in ("SUM", "MEAN") and flip(case.rng) else None
    x = case.x(shape[-2:] if case.name == "REDUCE_PROD" else shape)
    axes = [-1] if case.name == "REDUCE_PROD" else axes
    case.add(x, axes, options="Reducer", keepDims=flip(case.rng), qparams=target)


def _arg(case, options):
    shape, to = case.shape(), pick(case.rng, *WHOLE)
    axis = between(case.rng, -len(shape), len(shape) - 1)
    case.add(case.x(shape), [axis], options=options, to=to, outputType={"int32": 2, "int64": 4}[to])


def _running_sum(case):
    shape, modes = case.shape(), {"exclusive": flip(case.rng), "reverse": flip(case.rng)}
    axis = between(case.rng, -len(shape), len(shape) - 1)
    case.add(case.x(shape), axis, options="Cumsum", **modes)


def _softmax(case):
    target = quantization(1 / 256, -128 * (case.dtype == "int8")) if case.dtype in BYTES else None
    x = case.x([*case.shape(0, 3), 12])
    case.add(x, options="Softmax", beta=pick(case.rng, 1.0, 0.4), qparams=target)


def _reshape(case):
    x, shape = case.x((2, 3, 4)), pick(case.rng, [-1], [4, -1], [6, 1, 4], [2, 3, 4])
    if flip(case.rng):
        case.add(x, shape)
    else:
        case.add(x, options="Reshape", newShape=shape)


def _squeeze(case):
    axes = pick(case.rng, [], [0], [-2, 0])
    case.add(case.x((1, 3, 1, 2)), options="Squeeze", squeezeDims=axes)


def _join(case):
    shape, qparams, inputs = case.shape(), case.qparams(), []
    axis = between(case.rng, -len(shape), len(shape) - 1)
    if case.name == "PACK":
        inputs = [case.input(case.array(shape), qparams) for _ in range(3)]
        case.add(*inputs, options="Pack", axis=axis, valuesCount=3)
        return
    for size in 40, 1, 3:
        shape[axis] = size
        own = case.qparams() if case.dtype == "uint8" and flip(case.rng) else qparams
        inputs.append(case.input(case.array(shape), own))
    case.add(*inputs, options="Concatenation", axis=axis, qparams=qparams)


def _pad(case):
    x = case.x(shape := np.add(case.shape(), 2))
    margins = case.rng.integers(0, 3, (len(shape), 2), np.int32)
    if case.name == "MIRROR_PAD":
        case.add(x, margins, options="MirrorPad", mode=between(case.rng, 0, 1))
    else:
        case.add(x, margins, *[case.constant(case.array(()), x.qparams)] * (case.name == "PADV2"))


def _with_setting(case, setting):
    shape = case.shape()
    case.add(case.x(shape), setting(case.rng, len(shape)))


def _shape_arithmetic(case):
    """What converters write for a model with an open shape."""
    x = case.x((2, 3, 4))
    shape = case.node("SHAPE", x, options="Shape", outType=2, to="int32")
    rank = case.node("RANK", x, to="int32")
    axes = case.node("RANGE", case.constant(1), rank, 1)
    case.node("SUM", x, axes, options="Reducer")
    last = case.node(
        "STRIDED_SLICE", shape, [2], [3], [1], options="StridedSlice", shrinkAxisMask=1
    )
    case.node("RESHAPE", x, case.node("PACK", last, -1, options="Pack", valuesCount=2))
    wider = case.node("BROADCAST_ARGS", shape, [5, 1, 1, 1])
    filled = case.node("FILL", wider, np.float32(1.5), to="float32")
    case.node("ADD", case.node("BROADCAST_TO", x, wider), filled)


def _slice(case):
    shape = case.shape()
    start = case.rng.integers(0, shape)
    size = np.where(case.rng.random(len(shape)) < 0.3, -1, case.rng.integers(0, shape - start) + 1)
    case.add(case.x(shape), np.int32(start), np.int32(size))


def _strided_slice(case):
    """Made from the index that Python would have."""
    rng, masks, numbers = case.rng, {}, []
    parts = (
        1,
        -2,
        slice(None),
        slice(1, None),
        slice(None, None, -2),
        slice(-9, 9, 3),
        slice(3, 0, -1),
    )
    index = [pick(rng, *parts) for _ in range(between(rng, 1, 3))]
    for extra in ..., None:
        if flip(rng, 0.4):
            index.insert(between(rng, 0, len(index)), extra)
    for i, part in enumerate(index):
        is_slice, is_index = isinstance(part, slice), isinstance(part, int)
        bits = {"ellipsis": part is ..., "newAxis": part is None, "shrinkAxis": is_index}
        bits |= {"begin": is_slice and part.start is None, "end": is_slice and part.stop is None}
        masks = {f"{k}Mask": masks.get(f"{k}Mask", 0) | bit << i for k, bit in bits.items()}
        part = part if is_slice else slice(part, part + 1) if is_index else slice(0)
        numbers.append((part.start or 0, part.stop or 0, part.step or 1))
    case.add(case.x((4, 5, 6, 4)), *np.int32(numbers).T, options="StridedSlice", **masks)


def _split(case):
    x, axis = case.x((6, 2, 6)), pick(case.rng, 0, -1)
    if case.name == "SPLIT":
        case.add(axis, x, options="Split", numSplits=3, count=3)
    elif case.name == "SPLIT_V":
        case.add(x, [1, pick(case.rng, -1, 3), 2], axis, options="SplitV", numSplits=3, count=3)
    else:
        case.add(x, options="Unpack", axis=axis, num=6, count=6)


def _gather(case):
    shared, shape = pick(case.rng, (0, ()), (0, (1,)), (0, (2, 3)), (1, (4, 2)), (-1, (4, 2)))
    indices = np.asarray(case.rng.integers(0, 4, shape)).astype(pick(case.rng, *WHOLE))
    x, indices = case.x((4, 5, 6)), pick(case.rng, case.input, case.constant)(indices)
    axis = pick(case.rng, 1, -1, abs(shared))
    case.add(x, indices, options="Gather", axis=axis, batchDims=shared)


def _gather_nd(case):
    indices = case.rng.integers(0, 4, pick(case.rng, (3,), (5, 1), (2, 2, 2), (4, 3)), np.int32)
    case.add(case.x((4, 5, 6)), case.input(indices))


def _look_up(case):
    indices = case.input(case.rng.integers(0, 9, 5, np.int32))
    case.add(indices, case.array((9, 4)), to="float32")


def _plain(case, **keys):
    case.add(case.x(case.shape()), **keys)


def _scatter_nd(case):
    shape = case.shape()
    depth, lead = between(case.rng, 1, len(shape)), case.shape(1, 2)
    indices = case.input(case.rng.integers(0, shape[:depth], (*lead, depth), np.int32))
    updates = case.input(case.array((*lead, *shape[depth:])))
    case.add(indices, updates, shape, to=case.dtype)


def _update_slice(case):
    shape = case.shape()
    part = [pick(case.rng, size, between(case.rng, 1, size)) for size in shape]
    starts = case.rng.integers(-2, 6, len(shape), pick(case.rng, np.int32, np.int64))
    given = case.input(starts) if flip(case.rng, 0.7) else starts
    case.add(case.input(case.array(shape)), case.input(case.array(part)), given)


def _retyped(case, results, *dtypes):
    for result, dtype in zip(results, dtypes, strict=True):
        case.graph.tensors[result.index].type = getattr(schema.TensorType, dtype.upper())


def _top_k(case):
    shape = [*case.shape(0, 2), between(case.rng, 1, 300)]
    results = case.add(case.x(shape), np.int32(between(case.rng, 1, shape[-1])), count=2)
    _retyped(case, results, case.dtype, "int32")


def _suppression(case):
    count, is_soft = between(case.rng, 1, 60), case.name.endswith("5")
    settings = np.float32([pick(case.rng, 0.1, 0.5), pick(case.rng, -9, 1), 0][: 2 + is_soft])
    boxes, limit = case.x((count, 4)), np.int32(between(case.rng, 1, 20))
    results = case.add(boxes, case.x([count]), limit, *settings, count=2 + is_soft)
    _retyped(case, results, "int32", *["float32"] * is_soft, "int32")


def _each(names, function, dtypes):
    return dict.fromkeys(names.split(), (function, dtypes))


def _densify(case):
    blocks = {axis: between(case.rng, 1, 3) for axis in range(3) if flip(case.rng)}
    shape = [between(case.rng, 1, 4) * blocks.get(axis, 1) for axis in range(3)]
    array = case.array(shape) * (case.rng.random(shape) < 0.3)
    array.flat[0] = 1
    order = [*case.rng.permutation(3), *range(3, 3 + len(blocks))]
    compressed = [flip(case.rng) for _ in range(3)] + [False] * len(blocks)
    qparams = case.qparams(spread=0)
    dense = case.add(sparse_constant(case, array, order, compressed, blocks, qparams))
    case.node("CONCATENATION", dense, case.input(array, qparams), options="Concatenation")


CASES = {
    "DENSIFY": (_densify, SIGNED),
    **_each("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LOGISTIC TANH HARD_SWISH", _unary, REAL),
    **_each("ABS ELU EXP", _unary, SIGNED),
    **_each("CEIL COS FLOOR ROUND SIN SQUARE", _unary, FLOAT),
    **_each("NEG SIGN", _unary, (*FLOAT, "int32")),
    **_each("LOG RSQRT", partial(_unary, positive=True), SIGNED),
    "SQRT": (partial(_unary, positive=True), FLOAT),
    "LOGICAL_NOT": (_unary, ("bool",)),
    "GELU": (lambda case: _unary(case, "Gelu", approximate=flip(case.rng)), REAL),
    "LEAKY_RELU": (lambda case: _unary(case, "LeakyRelu", alpha=case.rng.uniform(-0.5, 2)), REAL),
    "ADD": (partial(_binary, options="Add"), (*REAL, *WHOLE)),
    "SUB": (partial(_binary, options="Sub"), (*REAL, *WHOLE)),
    "MUL": (partial(_binary, options="Mul"), (*REAL, *WHOLE)),
    "DIV": (partial(_binary, options="Div", revise=_divisible), (*FLOAT, "int32")),
    "FLOOR_DIV": (partial(_binary, revise=_divisible), (*FLOAT, "int32")),
    "FLOOR_MOD": (partial(_binary, revise=_divisible), (*FLOAT, *WHOLE)),
    "ATAN2": (_alike, FLOAT),
    **_each("BITWISE_XOR RIGHT_SHIFT", _alike, ("int32", *BYTES)),
    "BITCAST": (lambda case: case.add(case.x(case.shape()), to="int32"), FLOAT),
    "SQUARED_DIFFERENCE": (_binary, (*SIGNED, "int32")),
    "PRELU": (_binary, REAL),
    "POW": (_power, FLOAT),
    **_each("MINIMUM MAXIMUM", _extreme, (*REAL, *WHOLE)),
    **_each("LOGICAL_AND LOGICAL_OR", _binary, ("bool",)),
    **_each("EQUAL NOT_EQUAL", partial(_binary, to="bool"), (*REAL, "int32", "bool")),
    **_each("LESS LESS_EQUAL GREATER GREATER_EQUAL", partial(_binary, to="bool"), (*REAL, "int64")),
    "ADD_N": (lambda case: case.add(*(case.x((2, 3)) for _ in "abc")), (*FLOAT, "int32")),
    **_each("SELECT SELECT_V2", _select, (*SIGNED, "bool")),
    "CAST": (_cast, (*REAL, *WHOLE, "bool")),
    "QUANTIZE": (_quantize, REAL),
    "DEQUANTIZE": (_dequantize, (*BYTES, "float16")),
    "ZEROS_LIKE": (_plain, (*FLOAT, "int32")),
    "CONV_2D": (_conv, REAL),
    **_each("CONV_3D CONV_3D_TRANSPOSE", _conv3d, FLOAT),
    "DEPTHWISE_CONV_2D": (_depthwise, REAL),
    "TRANSPOSE_CONV": (_transpose_conv, REAL),
    "FULLY_CONNECTED": (_fully_connected, REAL),
    "BATCH_MATMUL": (_batch_matmul, SIGNED),
    **_each("AVERAGE_POOL_2D MAX_POOL_2D", _pool, REAL),
    "L2_POOL_2D": (_pool, FLOAT),
    "RESIZE_BILINEAR": (partial(_resize, options="ResizeBilinear"), REAL),
    "RESIZE_NEAREST_NEIGHBOR": (partial(_resize, options="ResizeNearestNeighbor"), REAL),
    **_each("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", _space_to_batch, REAL),
    "DEPTH_TO_SPACE": (
        lambda c: c.add(c.x((2, 3, 2, 8)), options="DepthToSpace", blockSize=2),
        REAL,
    ),
    "SPACE_TO_DEPTH": (
        lambda c: c.add(c.x((2, 4, 6, 3)), options="SpaceToDepth", blockSize=2),
        REAL,
    ),
    **_each("MEAN", _reduce, REAL),
    **_each("SUM REDUCE_MAX REDUCE_MIN", _reduce, (*REAL, "int32")),
    **_each("REDUCE_ALL REDUCE_ANY", _reduce, ("bool",)),
    "REDUCE_PROD": (_reduce, (*FLOAT, "int64")),
    "CUMSUM": (_running_sum, (*FLOAT, *WHOLE)),
    "ARG_MAX": (partial(_arg, options="ArgMax"), REAL),
    "ARG_MIN": (partial(_arg, options="ArgMin"), REAL),
    "SOFTMAX": (_softmax, REAL),
    "LOG_SOFTMAX": (_plain, FLOAT),
    "L2_NORMALIZATION": (partial(_plain, options="L2Norm"), FLOAT),
    "RESHAPE": (_reshape, SIGNED),
    "SQUEEZE": (_squeeze, SIGNED),
    "EXPAND_DIMS": (partial(_with_setting, setting=lambda rng, n: between(rng, -n - 1, n)), SIGNED),
    "TRANSPOSE": (
        partial(_with_setting, setting=lambda rng, n: rng.permutation(n).tolist()),
        SIGNED,
    ),
    "TILE": (partial(_with_setting, setting=lambda rng, n: between(rng, 1, 3, n)), SIGNED),
    "REVERSE_V2": (
        partial(_with_setting, setting=lambda rng, n: between(rng, 0, n - 1, 1)),
        SIGNED,
    ),
    **_each("CONCATENATION PACK", _join, (*REAL, "int32")),
    **_each("PAD PADV2 MIRROR_PAD", _pad, REAL),
    **_each("SHAPE RANK RANGE FILL BROADCAST_ARGS BROADCAST_TO", _shape_arithmetic, FLOAT),
    "SLICE": (_slice, SIGNED),
    "STRIDED_SLICE": (_strided_slice, (*REAL, *WHOLE)),
    **_each("SPLIT SPLIT_V UNPACK", _split, SIGNED),
    "GATHER": (_gather, SIGNED),
    "GATHER_ND": (_gather_nd, SIGNED),
    "SCATTER_ND": (_scatter_nd, (*SIGNED, "int32", "bool")),
    "DYNAMIC_UPDATE_SLICE": (_update_slice, (*SIGNED, "int64")),
    "TOPK_V2": (_top_k, (*REAL, *WHOLE)),
    **_each("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", _suppression, FLOAT),
    "EMBEDDING_LOOKUP": (_look_up, FLOAT),
}
