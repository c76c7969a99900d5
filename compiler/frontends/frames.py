"""Puts a camera's frame in place of a model's image input, through ordinary operators."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tilewright.artifact.sizes import Dim, Symbolic
from tilewright.errors import Error
from tilewright.frontends import algebra
from tilewright.ir import Graph, Label, Value, apply, constant
from tilewright.ir.fields import BYTES, AnyCase, Count, Real, Step
from tilewright.ops import Pad, Quantize, ResizeFrame
from tilewright.ops.reshape import reshaped
from tilewright.ops.resize_frame import Format, Order, pixel_bytes
from tilewright.options import Frames
from tilewright.refusals import bad_value, explain, shown

_EXAMPLE = "FORMAT,WIDTHxHEIGHT[,KEY=VALUE...], such as nv12,1280x720,fit=letterbox,deviation=255"

_Positive = Annotated[Real, Field(gt=1e-30)]
_Tripled = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value] * 3)


class Frame(BaseModel):
    """docs/camera-frames.md explains the keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Format
    width: Step
    height: Step
    stride: Count | tuple[Count, Count] | None = None
    planes: Literal[1, 2] = 1
    rotate: Literal[0, 90, 180, 270] = 0
    fit: Annotated[Literal["stretch", "letterbox"], AnyCase] = "stretch"
    fill: Annotated[int, Field(strict=True, ge=0, le=255)] = 114
    order: Order = "rgb"
    mean: Annotated[tuple[Real, Real, Real], _Tripled] | None = None
    deviation: Annotated[tuple[_Positive, _Positive, _Positive], _Tripled] | None = None

    @classmethod
    def read(cls, given: object) -> "Frame":
        keys = _keys_in(given) if isinstance(given, str) else given
        if not isinstance(keys, Mapping):
            raise Error(bad_value("the frame", given, _EXAMPLE))
        try:
            return cls.model_validate(keys)
        except ValidationError as error:
            raise Error(explain(cls, keys, error)) from None


def _keys_in(text: str) -> dict[str, object] | None:
    form, *parts = (part.strip() for part in text.lower().split(","))
    if not parts or not (size := re.fullmatch(r"([0-9]{1,9})\s*[x×]\s*([0-9]{1,9})", parts[0])):
        return None
    keys: dict[str, object] = {"format": form, "width": int(size[1]), "height": int(size[2])}
    for part in parts[1:]:
        key, _, value = map(str.strip, part.partition("="))
        if key in keys:
            raise Error(f"{shown(key)} is given twice")
        values = [_number(each.strip()) for each in re.split(r":|\.\.", value)]
        keys[key] = values if len(values) > 1 else values[0]
    return keys


def _number(text: str) -> object:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text


def with_frames(graph: Graph, frames: Frames) -> Graph:
    """The inputs that `frames` names take a frame's bytes, under the same name."""
    inputs: dict[str, Value] = {}
    images: dict[Value, Value] = {}
    for name, value in graph.inputs.items():
        if name not in frames:
            inputs[name] = value
            continue
        try:
            if name in graph.state:
                raise Error("it is state")
            frame = Frame.read(frames[name])
            planes = _planes(name, frame, _stride(frame, len(images), graph))
            if taken := planes.keys() - {name} & graph.inputs.keys():
                raise Error(f"the model already has an input {shown(*taken)}")
            image = _image(frame, list(planes.values()), value, graph.encodings.get(name))
        except Error as error:
            raise Error(f"--frame {name}: {error}") from None
        inputs |= planes
        images[value] = image

    def rule(value: Value, _: Value) -> Value:
        return replace(value, inputs=tuple(images.get(each, each) for each in value.inputs))

    graph = graph.rewritten(rule)
    outputs = {name: images.get(value, value) for name, value in graph.outputs.items()}
    fed = {name: images.get(value, value) for name, value in graph.file_inputs.items()}
    return replace(graph, inputs=inputs, outputs=outputs, file_inputs=fed)


def _stride(frame: Frame, earlier_frames: int, graph: Graph) -> Dim | None:
    if not isinstance(frame.stride, tuple):
        return frame.stride
    name, (low, high) = f"stride{earlier_frames + 1}" if earlier_frames else "stride", frame.stride
    if low >= high or name in graph.sizes:
        raise Error(bad_value("stride", frame.stride, f"LOW..HIGH, if no other size is {name}"))
    return Symbolic.named(name, frame.stride)


def _planes(name: str, frame: Frame, stride: Dim | None) -> dict[str, Value]:
    """The library's inputs, which have the shapes that OpenCV gives such images."""
    depth = pixel_bytes(frame.format)
    row = (stride,) if stride else (frame.width,) if depth == 1 else (frame.width, depth)
    heights = {name: frame.height * 3 // 2 if depth == 1 else frame.height}
    if frame.planes == 2:
        if depth > 1:
            raise Error(f"planes = 2 is for nv12 and nv21, not {frame.format}")
        heights = {name: frame.height, f"{name}_chroma": frame.height // 2}
    return {key: Value((n, *row), "uint8", label=Label(key)) for key, n in heights.items()}


def _image(
    frame: Frame, planes: list[Value], wanted: Value, encoding: tuple[float, int] | None
) -> Value:
    """Everything after the resize works at the model's size."""
    layout, size = _layout(wanted)
    turns = frame.rotate // 90
    upright = (frame.height, frame.width)[:: -1 if turns % 2 else 1]
    inner = _letterboxed(upright, size) if frame.fit == "letterbox" else size
    image = _resized(frame, planes, inner[:: -1 if turns % 2 else 1], layout)
    image = _turned(image, turns, layout)
    if inner != size:
        spare = {side: a - b for side, a, b in zip("HW", size, inner, strict=True)}
        margins = [(spare.get(axis, 0) // 2, (spare.get(axis, 0) + 1) // 2) for axis in layout]
        image = apply(Pad, image, padding=margins, value=frame.fill)
    return reshaped(_normalized(frame, image, layout, wanted.dtype, encoding), wanted.shape)


def _layout(wanted: Value) -> tuple[str, tuple[int, ...]]:
    """The order of its axes, and its height and width."""
    shape = tuple(size for size in wanted.shape[-3:] if isinstance(size, int))
    is_image = len(shape) == 3 and all(size == 1 for size in wanted.shape[:-3])
    if not is_image or (shape[0] == 3) == (shape[2] == 3):
        accepted = "one image of a fixed size, as [1, 3, H, W] or [1, H, W, 3] but not both"
        raise Error(f"the input has shape {list(wanted.shape)}; accepted: {accepted}")
    return ("NCHW", shape[1:]) if shape[0] == 3 else ("NHWC", shape[:2])


def _letterboxed(frame: tuple[int, ...], size: tuple[int, ...]) -> tuple[int, ...]:
    scale = min(new / old for old, new in zip(frame, size, strict=True))
    return tuple(max(round(side * scale), 1) for side in frame)


def _resized(frame: Frame, planes: list[Value], size: tuple[int, ...], layout: str) -> Value:
    planes = [reshaped(plane, (plane.shape[0], plane.size // plane.shape[0])) for plane in planes]
    if planes[0].shape[0] != frame.height:
        planes = algebra.divided(planes[0], 0, [frame.height, frame.height // 2])
    keys = {"format": frame.format, "order": frame.order, "frame": (frame.height, frame.width)}
    return apply(ResizeFrame, *planes, size=size, layout=layout, **keys)


def _turned(image: Value, turns: int, layout: str) -> Value:
    """Clockwise."""
    if turns % 2:
        image = algebra.transposed(image, [*map(layout.index, layout.replace("HW", "WH"))])
    reversed_axes = map(layout.index, ("", "W", "HW", "H")[turns])
    return algebra.sliced(image, dict.fromkeys(reversed_axes, slice(None, None, -1)))


def _normalized(
    frame: Frame, image: Value, layout: str, dtype: str, encoding: tuple[float, int] | None
) -> Value:
    """Without a mean or a deviation, a frame's bytes span the range of an 8-bit input."""
    if dtype in BYTES and not (frame.mean or frame.deviation):
        return image if dtype == "uint8" else _quantized(image, dtype, (1, -128), (1, 0))
    if "float" not in dtype and not (dtype in BYTES and encoding):
        accepted = "floats or 8-bit integers, which need a scale to take a mean or a deviation"
        raise Error(f"the input is {dtype}; accepted: {accepted}")

    def by_channel(numbers: np.ndarray) -> Value:
        return algebra.along(constant(numbers.astype(np.float32)), layout.index("C"), len(layout))

    image = algebra.cast(image, "float32")
    if frame.mean:
        image = algebra.binary("subtract", image, by_channel(np.array(frame.mean)))
    if frame.deviation:
        image = algebra.binary("multiply", image, by_channel(1 / np.array(frame.deviation)))
    if dtype in BYTES and encoding:
        return _quantized(image, dtype, encoding)
    return algebra.cast(image, dtype)


def _quantized(x: Value, dtype: str, *encodings: tuple[float, int]) -> Value:
    """The output's encoding, and then that of an input of bytes."""
    sides = zip(("output", "input"), encodings, strict=False)
    quant = {side: {"scale": scale, "zero_point": zero} for side, (scale, zero) in sides}
    return apply(Quantize, x, to=dtype, quant=quant)
