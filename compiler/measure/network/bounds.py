"""How near a model's tensors must be to those of its own runtime. docs/cli.md gives the reasons."""

from collections.abc import Collection, Sequence

import numpy as np

from tilewright.graph import Network, Value
from tilewright.measure.plan import Bound
from tilewright.ops import Concat, Dequantize, Unary
from tilewright.ops.base.viewing import ViewOperator

# Five times what one kernel is allowed: a layer may be three, and the runtime rounds too.
_LAYER_TOLERANCES = {"float32": 1e-4, "float16": 1e-2}
_WHOLE_RUN = 10  # a hundred layers' independent errors
_ONE_ELEMENT = 10  # times that share of the largest, as for kernels
_SIGMOID_NOISE = 2.0**-21  # ONNX Runtime's is a ratio of polynomials plus 0.5, however small
_FEW_ELEMENTS = 32  # they can all be near zero by chance, so all the runs set their scale


class Bounds:
    def __init__(self, network: Network, is_onnx: bool, corrected: Collection[str] | None) -> None:
        """Later layers get the `corrected` tensors from the runtime. None is for a whole run."""
        self._is_onnx, self._is_whole = is_onnx, corrected is None
        self._values = {v.label.name: v for v in network.values if v.label} | network.outputs
        has_halves = any(v.dtype == "float16" and v.operator for v in network.values)
        self._tolerance = _LAYER_TOLERANCES["float16" if has_halves else "float32"]
        self._tolerance *= _WHOLE_RUN if self._is_whole else 1
        self._rounded = self._find_rounded(network, corrected or ())

    def of(self, name: str, runs: Sequence[np.ndarray]) -> list[Bound]:
        """The bound for a tensor in each run, given the runtime's values."""
        value, size = self._values[name], runs[0].size
        is_float, is_rounded = _is_float(value), value in self._rounded
        if is_rounded and self._is_whole:
            return [Bound(strays=size)] * len(runs)
        is_loose = is_rounded and (is_float or self._is_onnx)
        strays = (size + 900) // 1000 if is_loose else 0  # one in 1000, from 100 elements
        if not is_float:
            is_stepped = is_loose and value.dtype in ("int8", "uint8")
            return [Bound(noise=is_stepped, strays=strays)] * len(runs)
        noise, scales = self._noise(value), np.array([_scale(run) for run in runs])
        if size < _FEW_ELEMENTS:
            scales[:] = scales.max(axis=0)
        limits = self._tolerance * scales
        return [Bound(noise, _ONE_ELEMENT * largest, strays, norm) for largest, norm in limits]

    def _find_rounded(self, network: Network, corrected: Collection[str]) -> set[Value]:
        """What depends on an integer that was made from inexact floats, and so can jump."""
        inexact: set[Value] = set()
        rounded: set[Value] = set()
        for value in network.values:
            if (operator := value.operator) is None:
                continue
            sources = {v for v in value.inputs if not (v.label and v.label.name in corrected)}
            computes = not isinstance(operator, ViewOperator | Concat | Dequantize)
            # ONNX defines its 8-bit operators by floats, and TFLite by integer arithmetic.
            is_by_floats = _is_float(value) or (self._is_onnx and operator.quant is not None)
            if sources & inexact or (computes and is_by_floats):
                inexact.add(value)
            if sources & rounded or (value in inexact and not _is_float(value)):
                rounded.add(value)
        return rounded

    def _noise(self, value: Value) -> float:
        operator = value.operator
        if isinstance(operator, ViewOperator | Concat):
            return max(map(self._noise, value.inputs))
        if isinstance(operator, Dequantize) and self._is_onnx and value in self._rounded:
            return float(operator.encoding("input").scales.max())
        return _SIGMOID_NOISE * (isinstance(operator, Unary) and operator.function == "sigmoid")


def _is_float(value: Value) -> bool:
    return np.dtype(value.dtype).kind == "f"


def _scale(values: np.ndarray) -> tuple[float, float]:
    """The largest size and the norm of the finite elements."""
    finite = np.abs(values[np.isfinite(values)], dtype=np.float64)
    return finite.max(initial=0), float(np.sqrt(np.square(finite).sum()))
