"""ONNX Runtime, with all its optimisations, and its inputs and outputs bound beforehand."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import onnxruntime


class Session:
    def __init__(
        self,
        model: bytes,
        inputs: Mapping[str, np.ndarray],
        outputs: Sequence[str],
        threads: int = 1,
        saturates: bool = True,
        shared: Mapping[str, str] | None = None,
    ) -> None:
        """On x86 without VNNI, its faster 8-bit sums can saturate.

        A cache in `shared` is one buffer with its output, so that a step copies nothing.
        """
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.log_severity_level = 4  # its errors are raised too
        options.add_session_config_entry("session.x64quantprecision", str(int(not saturates)))
        try:
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            results = session.run(outputs, inputs)
        except Exception as error:  # its errors have no other base
            raise RuntimeError(str(error)) from None
        blank = {name: np.zeros_like(x) for name, x in zip(outputs, results, strict=True)}
        self._binding, self._count = bind(session, inputs, blank), len(outputs)
        caches = session.run([*shared.values()], inputs) if shared else []
        for (past, present), grown in zip((shared or {}).items(), caches, strict=True):
            value = _aligned(grown)
            self._binding.bind_ortvalue_input(past, value)
            self._binding.bind_ortvalue_output(present, value)
        self.invoke = partial(session.run_with_iobinding, self._binding)

    def output(self) -> np.ndarray:
        return np.concatenate(
            [x.ravel() for x in self._binding.copy_outputs_to_cpu()[: self._count]]
        )


def bind(
    session: onnxruntime.InferenceSession,
    inputs: Mapping[str, np.ndarray],
    outputs: Mapping[str, np.ndarray],
) -> onnxruntime.IOBinding:
    binding = session.io_binding()
    for attach, arrays in (
        (binding.bind_ortvalue_input, inputs),
        (binding.bind_ortvalue_output, outputs),
    ):
        for name, x in arrays.items():
            attach(name, _aligned(x))
    return binding


def _aligned(x: np.ndarray) -> onnxruntime.OrtValue:
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(x.shape, x.dtype)
    if x.size:
        value.update_inplace(x)
    return value
