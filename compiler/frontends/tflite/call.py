"""What a converter is given: one operation of the file, and the values of its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Protocol

import numpy as np
import tflite

from tilewright.errors import Error
from tilewright.frontends.control import LoopLimits
from tilewright.frontends.data_sizes import data_dims
from tilewright.frontends.models import quoted
from tilewright.frontends.tflite.file import Operation, Tensor, enum_names
from tilewright.ir import Dim, Value
from tilewright.ir.fields import BYTES

Keys = dict[str, object]

CLAMPS: dict[str, Keys] = {
    "NONE": {},
    "RELU": {"activation": "relu"},
    "RELU6": {"activation": "relu6"},
    "RELU_N1_TO_1": {"activation": "clamp", "clamp": (-1.0, 1.0)},
}
_ACTIVATIONS = enum_names(tflite.ActivationFunctionType)

_PADDINGS = {tflite.Padding.SAME: "same", tflite.Padding.VALID: "valid"}
_MOST_SETTINGS = 4096  # a split's sizes are the longest list


class UnsupportedError(Error):
    """The model is valid, and would be whatever its inputs' shapes were."""


class Subgraphs(Protocol):
    loop_limits: LoopLimits

    def read(self, number: int, given: Sequence[Value]) -> list[Value]: ...


@dataclass(frozen=True)
class Call:
    operation: Operation
    values: list[Value | None]
    subgraphs: Subgraphs

    def __getitem__(self, number: int) -> Value:
        if (value := self.optional(number)) is None:
            raise Error(f"input {number} is missing")
        return value

    def optional(self, number: int) -> Value | None:
        return self.values[number] if number < len(self.values) else None

    def all_values(self) -> list[Value]:
        return [self[number] for number in range(max(len(self.values), 1))]

    def of_rank(self, number: int, *ranks: int) -> Value:
        if len((value := self[number]).shape) not in ranks:
            accepted = " or ".join(map(str, ranks))
            raise Error(f"input {number} has shape {list(value.shape)}; accepted: {accepted} axes")
        return value

    def tensor(self, number: int) -> Tensor:
        if number >= len(self.values) or (tensor := self.operation.inputs[number]) is None:
            raise Error(f"input {number} is missing")
        return tensor

    @property
    def result(self) -> Tensor:
        return self.operation.outputs[0]

    def options(self, table: str) -> SimpleNamespace:
        return self.operation.options_of(table)

    def known(self, number: int) -> np.ndarray:
        """An input that decides a shape or a setting."""
        if (data := self[number].data) is None:
            raise Error(f"input {number} depends on the model's inputs; accepted: a constant")
        if data.size > _MOST_SETTINGS:
            raise Error(f"input {number} has {data.size} numbers; accepted: {_MOST_SETTINGS}")
        return data

    def integers(self, number: int, count: int | None = None) -> list[int]:
        data = self.known(number)
        if data.dtype.kind != "i" or count not in (None, data.size):
            given, accepted = f"{data.dtype} {list(data.shape)}", f"{count or 'any'} integers"
            raise Error(f"input {number} is {given}; accepted: {accepted}")
        return data.ravel().tolist()

    def sizes(self, number: int, count: int | None = None) -> list[Dim]:
        """As `integers`, for an input that may also follow from the run-time sizes."""
        value = self[number]
        dims = data_dims(value) if value.data is None and value.dtype.startswith("int") else None
        if dims is None or count not in (None, dims.size):
            return [*self.integers(number, count)]
        return dims.ravel().tolist()

    def integer(self, number: int) -> int:
        return self.integers(number, 1)[0]

    def require_type(self, *dtypes: str, number: int = 0) -> None:
        if self[number].dtype not in dtypes:
            raise UnsupportedError(f"{self[number].dtype} inputs")

    def quant(self, **inputs: int) -> Keys:
        """The key `quant` if the first of these inputs has 8 bits. A bool output has none."""
        if self[next(iter(inputs.values()))].dtype not in BYTES:
            return {}
        all_qparams = {name: qparams(self.tensor(number)) for name, number in inputs.items()}
        if self.result.dtype in BYTES:
            all_qparams["output"] = qparams(self.result)
        return {"quant": all_qparams}


Converter = Callable[[Call], Value | Sequence[Value]]
Converters = dict[str, Converter]


def channel_encodings(tensor: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The scales and the zero points: one of each, or one for each index of the quantized axis."""
    name, count, axis = quoted(tensor.name), len(tensor.scales), tensor.quantized_axis
    if tensor.block:
        raise UnsupportedError("blockwise quantization")
    if not count:
        raise Error(f"{name} is {tensor.dtype} and has no scale")
    if len(tensor.zero_points) not in (1, count):
        raise Error(f"{name} has {count} scales and {len(tensor.zero_points)} zero points")
    if count > 1 and (axis < 0 or tensor.shape[axis : axis + 1] != (count,)):
        raise Error(f"{name} has shape {list(tensor.shape)}, and {count} scales along axis {axis}")
    return tensor.scales, tensor.zero_points


def qparams(tensor: Tensor, axis: int | None = None) -> Keys:
    """It may have a scale for each index of `axis`."""
    scales, zero_points = channel_encodings(tensor)
    if len(scales) > 1 and (tensor.quantized_axis != axis or np.ptp(zero_points)):
        raise UnsupportedError(f"an encoding for each index of axis {tensor.quantized_axis}")
    scale = scales.tolist() if len(scales) > 1 else scales.item()
    return {"scale": scale, "zero_point": zero_points.item(0)}


def activation(options: SimpleNamespace) -> Keys:
    name = _ACTIVATIONS.get(number := options.FusedActivationFunction, f"number {number}")
    if name not in CLAMPS:
        raise UnsupportedError(f"the fused activation {name}")
    return dict(CLAMPS[name])


def padding(options: SimpleNamespace) -> str:
    if options.Padding not in _PADDINGS:
        raise Error(f"its padding is number {options.Padding}; accepted: SAME or VALID")
    return _PADDINGS[options.Padding]


def kept_encoding(call: Call) -> Keys:
    """The key `quant` for an operator that takes stored values as the output's."""
    is_quantized = call.result.dtype in BYTES and len(call.result.scales)
    return {"quant": {"input": qparams(call.result)}} if is_quantized else {}
