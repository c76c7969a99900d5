"""Float layers with integer weights. LiteRT quantizes each row or image as it runs."""

import numpy as np

from tilewright.errors import Error
from tilewright.frontends.algebra import binary, cast, unary
from tilewright.frontends.compressed import encoded, integer_convolution, integer_product
from tilewright.frontends.tflite.call import Call, Keys, UnsupportedError, channel_encodings
from tilewright.frontends.tflite.file import Tensor
from tilewright.ir import Value, constant
from tilewright.ir.fields import BYTES
from tilewright.ops import Conv2d
from tilewright.ops.base.panels import K_STEP
from tilewright.ops.compressing import FEWEST_WEIGHTS, Compressed
from tilewright.ops.reshape import reshaped


def has_dynamic_range(call: Call, image: int = 0, weights: int = 1) -> bool:
    """Given the numbers of those inputs."""
    if call[image].dtype != "float32" or call[weights].dtype not in BYTES:
        return False
    tensor = call.tensor(weights)
    if tensor.data is None or tensor.dtype != "int8" or tensor.zero_points.any():
        raise UnsupportedError("float32 inputs, and weights other than symmetric int8 constants")
    return True


def dequantized(tensor: Tensor) -> Value:
    """Of a constant. A large matrix is left for the passes, which may keep it in integers."""
    assert tensor.data is not None
    data = tensor.data
    if tensor.block:
        places = np.arange(data.shape[-1]) // tensor.block
        scales, zero_points = tensor.scales[..., places], tensor.zero_points
        zero_points = zero_points[..., places] if zero_points.size else np.zeros(())
    else:
        shape = -1, *[1] * (data.ndim - 1 - tensor.quantized_axis)
        scales, zero_points = (
            numbers.reshape(shape if len(numbers) > 1 else ())
            for numbers in channel_encodings(tensor)
        )
    steps = cast(constant(data), "float32", folds=data.ndim != 2 or data.size < FEWEST_WEIGHTS)
    if zero_points.any():
        steps = binary("subtract", steps, constant(zero_points.astype(np.float32)))
    return binary("multiply", steps, constant(scales.astype(np.float32)))


def rounded(image: Value, is_symmetric: bool = False) -> Value:
    """The floats that LiteRT's integers stand for, for a layer that stays in floats."""
    return encoded(image, 1, is_symmetric).decoded()


def product(x: Value, weights: Tensor, is_flipped: bool, is_asymmetric: bool) -> Value:
    """Of `[m, k]`, and of `[n, k]` or, if flipped, `[k, n]`."""
    assert weights.data is not None
    data = weights.data.reshape(weights.shape[-2:])
    data, zero = data.T if is_flipped else data, np.zeros((), np.int8)
    if x.shape[1] != data.shape[1]:
        raise Error(f"cannot multiply {list(x.shape)} by weights of shape {list(weights.shape)}")
    if weights.block:
        if is_flipped or weights.block % K_STEP:
            raise UnsupportedError(f"blocks of {weights.block}, or along the output's channels")
        steps, scale, zero_point = encoded(x, 1)
        scales = weights.scales.reshape(len(data), -1)
        starts = np.arange(0, data.shape[1], weights.block)
        sums = (np.add.reduceat(data, starts, 1, np.float64) * scales).sum(1).astype(np.float32)
        rows = (reshaped(each, x.shape[:1]) for each in (scale, zero_point))
        panels = Compressed.of_integers(data, zero, scales, weights.block)
        return panels.times(steps, *rows, constant(sums), a_scale="row", a_zero_point="row")
    scales = _scales(weights, len(weights.shape) - 2 + is_flipped)
    if not is_asymmetric:
        return Compressed.of_integers(data, zero, scales[:, None]).times(x, quantize_a=True)
    steps, scale, zero_point = encoded(x, 1)
    return _scaled(integer_product(steps, constant(data.T), zero_point), scale, scales)


def convolution(conv: Conv2d, x: Value, weights: Tensor, is_symmetric: bool) -> Value:
    """With one group, and neither bias nor activation."""
    assert weights.data is not None
    steps, scale, zero_point = encoded(x, 1, is_symmetric)
    sums = integer_convolution(conv, steps, weights.data, zero_point, np.zeros((), np.int8))
    return _scaled(sums, scale, _scales(weights, 0))


def finished(result: Value, bias: list[Value], keys: Keys) -> Value:
    """With any bias, and the activation that `keys` have."""
    result = binary("add", result, *bias) if bias else result
    if "activation" not in keys:
        return result
    return unary(str(keys["activation"]), result, clamp=keys.get("clamp"))


def _scales(weights: Tensor, axis: int) -> np.ndarray:
    scales, _ = channel_encodings(weights)
    if len(scales) > 1 and weights.quantized_axis != axis:
        raise UnsupportedError(f"an encoding for each index of axis {weights.quantized_axis}")
    return scales


def _scaled(sums: Value, scale: Value, channels: np.ndarray) -> Value:
    return binary("multiply", binary("multiply", cast(sums, "float32"), constant(channels)), scale)
