"""The cases of the CPU tables. Shapes are those of the models named in the comments."""

from math import sqrt

import numpy as np

from benchmarks.case import Case
from tilewright.ops import OPERATORS, Operator

_SHORT = {
    "depthwise_conv2d": "depthwise",
    "conv2d": "conv",
    "pool2d": "pool",
    "gemm_reshape_lhs": "gemm_reshape lhs",
    "gemm_reshape_rhs": "gemm_reshape rhs",
}


def case(op: str, title: str, **keys: object) -> Case:
    """The name is the operator, the title, and any type, layout or activation but the default."""
    dtype, accumulate = keys.pop("dtype", "float32"), keys.pop("accumulate", None)
    operator = OPERATORS[op].model_validate(keys)
    if dtype != "float32":
        quant = {"quant": _quant(operator, dtype)} if "int" in dtype else {}
        sums = {"accumulate": accumulate} if accumulate else {}
        operator = OPERATORS[op].model_validate({**keys, "dtype": dtype, **quant, **sums})
    notes = [keys.get("activation"), keys.get("layout"), dtype != "float32" and dtype]
    notes.append(accumulate and f"summed in {accumulate}")
    return Case(" ".join(filter(None, [_SHORT.get(op, op), title, *notes])), operator)


def _quant(operator: Operator, dtype: str) -> dict[str, object]:
    """As TFLite's converters choose: int8 has a scale per channel, uint8 a zero point."""
    middle, scale = 128 * (dtype == "uint8"), 6 / 255
    image = {"scale": scale, "zero_point": middle - 100}
    if operator.weights is None:
        return {"input": image}
    # Random bytes lie about 125 from the input's zero point and 74 from the weights'. These scales
    # spread the sums over about 40 steps of the output.
    typical = 40 / (125 * 74 * sqrt(operator.terms()))
    scales = (typical * np.linspace(0.5, 1.5, operator.output_channels())).tolist()
    is_per_channel = dtype == "int8" and not (operator.op == "gemm" and operator.batch)
    weights = {"scale": scales if is_per_channel else typical, "zero_point": middle}
    return {
        "input": image,
        "weights": weights,
        "output": {"scale": scale, "zero_point": middle - 20},
    }


def _x(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def gemm(m: int, n: int, k: int, batch: int | None = None, **keys: object) -> Case:
    title = f"{batch} of {_x(m, n, k)}" if batch else _x(m, n, k)
    return case("gemm", title, m=m, n=n, k=k, batch=batch, **keys)


_BLOCKS = {"b_dtype": "uint4", "b_scale": "float32", "block": 32}
_PER_TENSOR = {"a_scale": "tensor", "a_zero_point": "tensor"}
COMPRESSED: dict[str, dict[str, object]] = {
    "int4 weights": _BLOCKS,
    "int4 by int8": _BLOCKS | {"quantize_a": True},
    "dynamic int8": {"dtype": "uint8", "b_scale": "float32", "reduce_range": True, **_PER_TENSOR},
}


def compressed(form: str, m: int, n: int, k: int) -> Case:
    operator = OPERATORS["compressed_gemm"](m=m, n=n, k=k, **COMPRESSED[form])
    return Case(f"compressed_gemm {_x(m, n, k)} {form}", operator)


def attention(heads: int, m: int, n: int, d: int, kv_heads: int = 0, **keys: object) -> Case:
    cache = 1, kv_heads or heads, n, d
    title = f"{heads}{f'/{kv_heads}' * bool(kv_heads)} of {_x(m, n, d)}"
    title += " causal" * bool(keys.get("causal"))
    return case("attention", title, q=(1, heads, m, d), k=cache, v=cache, **keys)


def reshape_lhs(m: int, k: int, m0: int, k0: int, **keys: object) -> Case:
    title = f"{_x(m, k)} block={_x(m0, k0)}"
    return case("gemm_reshape_lhs", title, m=m, k=k, m0=m0, k0=k0, **keys)


def reshape_rhs(k: int, n: int, k0: int, n0: int, **keys: object) -> Case:
    title = f"{_x(k, n)} block={_x(k0, n0)}"
    return case("gemm_reshape_rhs", title, k=k, n=n, k0=k0, n0=n0, **keys)


def on_image(op: str, shape: tuple[int, ...], title: str, **keys: object) -> Case:
    """`shape` is height, width and channels, after a batch unless that is 1."""
    n, h, w, c = (1, *shape)[-4:]
    arranged = (n, c, h, w) if keys.get("layout") == "NCHW" else (n, h, w, c)
    return case(op, f"{_x(*shape)} {title}", input=arranged, **keys)


def sliding(op: str, shape: tuple[int, ...], kernel: int, stride: int, **keys: object) -> Case:
    words = [keys.get("kind"), _x(kernel, kernel) + (f"/{stride}" if stride > 1 else "")]
    words += [f"{key}={keys[key]}" for key in ("filters", "dilation", "multiplier") if key in keys]
    title = " ".join(filter(None, words))
    return on_image(op, shape, title, kernel=kernel, stride=stride, **{"padding": "same", **keys})


def depthwise(shape: tuple[int, ...], kernel: int = 3, stride: int = 1, **keys: object) -> Case:
    return sliding("depthwise_conv2d", shape, kernel, stride, bias=True, **keys)


def conv(
    shape: tuple[int, ...], filters: int, kernel: int, stride: int = 1, **keys: object
) -> Case:
    return sliding("conv2d", shape, kernel, stride, filters=filters, bias=True, **keys)


def pool(shape: tuple[int, ...], kind: str, kernel: int, stride: int, **keys: object) -> Case:
    return sliding("pool2d", shape, kernel, stride, kind=kind, **keys)


def stack(count: int, shape: tuple[int, ...], axis: int, **keys: object) -> Case:
    title = f"{count} of {_x(*shape)} axis={axis}"
    return case("stack", title, count=count, input=shape, axis=axis, **keys)


RELU = {"activation": "relu"}
RELU6 = {"activation": "relu6"}
EXPAND = {"bias": True, **RELU6}
INT8, UINT8, FLOAT16 = ({"dtype": dtype} for dtype in ("int8", "uint8", "float16"))
# On Arm, XNNPACK sums float16 in float16, which is twice as quick as the default and less accurate.
HALF_SUMS = {**FLOAT16, "accumulate": "float16"}
NCHW = {"layout": "NCHW"}
KEYWORD_STEM = {"filters": 64, "kernel": (10, 4), "stride": 2, "padding": "same", "bias": True}

MOBILENET_V2 = [
    gemm(12544, 16, 32, bias=True),
    gemm(3136, 24, 144, bias=True),
    gemm(784, 192, 32, **EXPAND),
    gemm(196, 64, 384, bias=True),
    gemm(196, 576, 96, **EXPAND),
    gemm(49, 160, 960, bias=True),
    gemm(49, 1280, 320, **EXPAND),
    depthwise((112, 112, 32), **RELU6),
    depthwise((112, 112, 96), stride=2, **RELU6),
    depthwise((56, 56, 144), **RELU6),
    depthwise((28, 28, 192), **RELU6),
    depthwise((14, 14, 576), stride=2, **RELU6),
    depthwise((7, 7, 960), **RELU6),
]

CPU = [
    gemm(256, 256, 256),
    gemm(3136, 144, 24),
    gemm(1, 1000, 1280),
    gemm(16, 16, 16),
    depthwise((56, 56, 144)),
    *MOBILENET_V2,
    gemm(3136, 144, 24, **EXPAND, **INT8),
    gemm(196, 64, 384, bias=True, **INT8),
    gemm(1, 1000, 1280, bias=True, **INT8),
    gemm(784, 192, 32, **EXPAND, **UINT8),
    gemm(196, 576, 96, **EXPAND, **FLOAT16),
    gemm(196, 576, 96, **EXPAND, **HALF_SUMS),
    gemm(256, 256, 256, **INT8),
    conv((224, 224, 3), 32, 3, 2, **RELU6),
    conv((224, 224, 3), 32, 3, 2, **RELU6, **INT8),
    depthwise((56, 56, 144), **RELU6, **INT8),
    depthwise((112, 112, 96), stride=2, **RELU6, **INT8),
    depthwise((28, 28, 192), **RELU6, **UINT8),
    depthwise((56, 56, 144), **RELU6, **FLOAT16),
    depthwise((56, 56, 144), **RELU6, **HALF_SUMS),
    depthwise((56, 56, 144), **RELU6, **NCHW),
    on_image("pool2d", (7, 7, 1280), "average global", kind="average", kernel="global"),
    on_image("pool2d", (7, 7, 1280), "average global", kind="average", kernel="global", **INT8),
    # MobileNetV3, and depthwise off the 3x3 path
    gemm(196, 480, 80, bias=True, activation="hard_swish"),
    depthwise((28, 28, 120), 5, **RELU),
    depthwise((28, 28, 120), 5, **RELU, **INT8),
    depthwise((28, 28, 96), 7),
    depthwise((33, 33, 192), dilation=2, **RELU6),
    depthwise((28, 28, 96), multiplier=2, **RELU6),
    # ResNet-50
    conv((224, 224, 3), 64, 7, 2, **RELU),
    conv((56, 56, 64), 64, 3, **RELU),
    conv((14, 14, 256), 256, 3, **RELU),
    conv((56, 56, 128), 128, 3, 2, **RELU),
    conv((14, 14, 1024), 256, 1, **RELU),
    conv((28, 28, 128), 128, 3, **RELU, **INT8),
    conv((28, 28, 128), 128, 3, **RELU, **FLOAT16),
    conv((28, 28, 128), 128, 3, **RELU, **NCHW),
    conv((56, 56, 64), 64, 1, **RELU, **NCHW),
    sliding("im2col", (56, 56, 64), 3, 1),
    sliding("im2col", (56, 56, 64), 3, 1, **NCHW),
    pool((112, 112, 64), "max", 3, 2),
    pool((112, 112, 64), "max", 3, 2, **INT8),
    pool((112, 112, 64), "max", 3, 2, **FLOAT16),
    pool((112, 112, 64), "max", 3, 2, **NCHW),
    pool((56, 56, 64), "max", 2, 2, **NCHW, **INT8),
    pool((35, 35, 192), "average", 3, 1),
    pool((56, 56, 128), "average", 2, 2, **UINT8),
    # DeepLabV3
    conv((33, 33, 64), 64, 3, dilation=2, **RELU),
    on_image("space_to_batch", (64, 64, 32), "block=2", block=2),
    on_image("space_to_batch", (33, 33, 192), "block=2", block=2, padding=(2, 3, 2, 3), **UINT8),
    on_image("space_to_batch", (64, 64, 32), "block=2", block=2, **NCHW),
    on_image("batch_to_space", (4, 17, 17, 192), "block=2", block=2, crop=(0, 1, 0, 1)),
    on_image("batch_to_space", (4, 32, 32, 32), "block=2", block=2, **NCHW),
    stack(4, (56, 56, 32), 0),
    stack(4, (56, 56, 32), 3),
    stack(3, (224, 224), 2, **UINT8),
    # BERT-base, 128 tokens
    gemm(128, 768, 768, bias=True),
    gemm(128, 768, 768, bias=True, **INT8),
    gemm(128, 128, 64, 12, transpose_b=True),
    reshape_lhs(128, 768, 4, 4, v0=2, interleave=True),
    reshape_rhs(768, 768, 4, 4, h0=4, transpose=True),
    # MiniLM
    *(
        compressed(form, m, 1536, 384)
        for form in ("dynamic int8", "int4 weights")
        for m in (8, 128)
    ),
    # SmolLM2-135M: generation, and a prompt
    compressed("int4 weights", 1, 1536, 576),
    *(compressed("int4 by int8", m, 1536, 576) for m in (1, 128)),
    compressed("int4 by int8", 128, 576, 1536),
    # MiniLM, SmolLM2's prompt and step, and whisper's encoder (a part) and decoder
    attention(12, 16, 16, 32),
    attention(12, 128, 128, 32),
    attention(9, 128, 128, 64, kv_heads=3, causal=True),
    attention(9, 1, 512, 64, kv_heads=3),
    attention(1, 256, 1500, 64),
    attention(6, 1, 1500, 64),
    # DS-CNN, a keyword spotter
    on_image("conv2d", (49, 10, 1), "10x4/2 filters=64", **KEYWORD_STEM, **RELU, **INT8),
    depthwise((25, 5, 64), **RELU, **INT8),
    # Prime, skinny and large
    gemm(97, 101, 103, bias=True),
    conv((13, 17, 19), 23, 3, **RELU),
    depthwise((37, 41, 67), **RELU6),
    gemm(4096, 3, 64, bias=True),
    gemm(512, 512, 512),
    depthwise((4, 112, 112, 96), **RELU6),
]

FOOTPRINT = [gemm(3136, 144, 24, **EXPAND), gemm(512, 512, 512), depthwise((56, 56, 144), **RELU6)]
