"""A model's own runtime, set to compute each node as the model states it."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from tilewright.artifact.abi import MAIN_ENTRY
from tilewright.errors import Error

Runtime = Callable[[Sequence[np.ndarray]], tuple[dict[str, np.ndarray], list[np.ndarray]]]
"""From a model's inputs, the tensors that were asked for by name, and its outputs."""

NAMES = {".onnx": "ONNX Runtime", ".tflite": "LiteRT"}


class Stopped(Error):
    """The runtime's own words for why it gave up on a run, as at an index out of range."""


def open_runtime(
    path: Path, inputs: Sequence[str], wanted: Mapping[str, str], entry: str = MAIN_ENTRY
) -> Runtime:
    """`inputs` are the names of the model's inputs. `wanted` are tensors inside it, with types."""
    kind = path.suffix.lower()
    try:
        runtime = _onnx(path, inputs, wanted) if kind == ".onnx" else _litert(path, wanted, entry)
    except ImportError as error:
        advice = "run: pip install 'tilewright[verify]'"
        raise Error(f"verifying {path.name} needs {NAMES[kind]} ({error}); {advice}") from None
    except Exception as error:  # ONNX Runtime's errors have no other base
        raise Error(f"{NAMES[kind]} cannot run {path}: {str(error).strip()}") from None
    return _stopping()(runtime)


@contextmanager
def _stopping() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Stopped(str(error).strip()) from None


def _onnx(path: Path, inputs: Sequence[str], wanted: Mapping[str, str]) -> Runtime:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it would report on the user's model
    import onnx
    import onnxruntime

    from tilewright.measure.verify.exposing import expose
    from tilewright.measure.verify.widening import widen_bfloat16

    model = onnx.load(path, format="protobuf")
    outputs = [output.name for output in model.graph.output]
    inner = {name: dtype for name, dtype in wanted.items() if name not in outputs}
    expose(model, inner)
    narrow = widen_bfloat16(model) + [name for name in wanted if wanted[name] == "bfloat16"]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # its errors are raised too
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Otherwise its 8-bit sums saturate on CPUs without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    names = list(dict.fromkeys([*outputs, *inner]))

    def run(arrays: Sequence[np.ndarray]) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
        wide = (x.astype(np.float32) if x.dtype.name == "bfloat16" else x for x in arrays)
        feeds = dict(zip(inputs, wide, strict=True))
        found = dict(zip(names, session.run(names, feeds), strict=True))
        found |= {name: found[name].astype("bfloat16") for name in narrow}
        return {name: found[name] for name in wanted}, [found[n] for n in dict.fromkeys(outputs)]

    return run


def _litert(path: Path, wanted: Collection[str], entry: str) -> Runtime:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    from tilewright.frontends.tflite.signatures import entries

    content = path.read_bytes()
    found = entries(content, entry)[entry]
    model, signature = found.model, found.signature
    indices = {t.name: t.index for operation in model.operations for t in operation.outputs}
    outputs = signature.outputs.values() if signature else [t.index for t in model.outputs]
    kernels = OpResolverType.BUILTIN_REF
    if any(t and t.block for operation in model.operations for t in operation.inputs):
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES  # only these take blocks
    opened = partial(
        Interpreter,
        model_content=content,
        experimental_op_resolver_type=kernels,
        experimental_preserve_all_tensors=True,
    )
    opened()  # a model that it refuses is no fault of a run's inputs

    def run(arrays: Sequence[np.ndarray]) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
        interpreter = opened()  # whose variables are as they start
        given = dict(zip((t.index for t in dict.fromkeys(model.inputs)), arrays, strict=True))
        if signature:
            named = {name: given[index] for name, index in signature.inputs.items()}
            interpreter.get_signature_runner(entry)(**named)
        else:
            for index, array in given.items():
                interpreter.resize_tensor_input(index, array.shape)
            interpreter.allocate_tensors()
            for index, array in given.items():
                interpreter.set_tensor(index, array)
            interpreter.invoke()

        def tensor(index: int) -> np.ndarray:
            return np.asarray(interpreter.get_tensor(index, signature.subgraph if signature else 0))

        return {name: tensor(indices[name]) for name in wanted}, [*map(tensor, outputs)]

    return run
