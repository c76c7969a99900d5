"""MNN's interpreter. A run includes its copies from and to the caller's tensors."""

from collections.abc import Mapping, Sequence
from tempfile import NamedTemporaryFile

import _mnncengine as mnn  # the package MNN's tools would report their use
import numpy as np


class Session:
    def __init__(
        self, model: bytes, inputs: Mapping[str, np.ndarray], outputs: Sequence[str], **options: str
    ) -> None:
        with NamedTemporaryFile(suffix=".mnn") as file:
            file.write(model)
            file.flush()
            self._interpreter = interpreter = mnn.Interpreter(file.name)
        self._session = session = interpreter.createSession({"numThread": 1, **options})
        ports = [interpreter.getSessionInput(session, name) for name in inputs]
        for port, x in zip(ports, inputs.values(), strict=True):
            interpreter.resizeTensor(port, x.shape)
        interpreter.resizeSession(session)
        self._inputs = [(p, _beside(p, x)) for p, x in zip(ports, inputs.values(), strict=True)]
        ports = [interpreter.getSessionOutput(session, name) for name in outputs]
        self._outputs = [(p, _beside(p, np.zeros(p.getShape(), np.float32))) for p in ports]

    def invoke(self) -> None:
        for port, tensor in self._inputs:
            port.copyFrom(tensor)
        self._interpreter.runSession(self._session)
        for port, tensor in self._outputs:
            port.copyToHostTensor(tensor)

    def output(self) -> np.ndarray:
        return np.concatenate([np.array(tensor.getData()) for _, tensor in self._outputs])


def _beside(port: mnn.Tensor, x: np.ndarray) -> mnn.Tensor:
    """The caller's tensor for one of the session's. Its converter narrows int64."""
    if x.dtype.kind == "i":
        return mnn.Tensor(x.shape, mnn.Halide_Type_Int, x.astype(np.int32), port.getDimensionType())
    return mnn.Tensor(x.shape, mnn.Halide_Type_Float, x, port.getDimensionType())
