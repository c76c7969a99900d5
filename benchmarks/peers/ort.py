"""ONNX Runtime, with its inputs and output bound beforehand.

It converts an image to a layout of its own before a lone layer, and float16 to float32, and back
after it. In a network it would not, so the conversions are cut from its optimised graph.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native

from benchmarks.case import SMALLEST, Case
from benchmarks.peers import Declined, Prepared
from benchmarks.peers.emulated import Job, model_jobs
from benchmarks.peers.files import OTHER_FORMAT, ModelFile
from benchmarks.peers.modelled import Modelled
from benchmarks.peers.onnx_model import declare, write_model
from benchmarks.peers.sessions.ort_session import bind
from tilewright.measure.simulator import CORE
from tilewright.ops import Attention, CompressedGemm

NAME = "ONNX Runtime"
SESSION = "ort_session"
_CONVERSIONS = ("ReorderInput", "ReorderOutput", "Transpose", "Cast")


def prepare(case: Case, threads: int = 1) -> Prepared:
    written = write_model(case)
    try:
        model = _optimised(written.model)
    except (native.NotImplemented, native.InvalidGraph) as error:
        raise Declined(str(error)) from None
    graph, final = model.graph, model.graph.output[0].name
    nodes, sources, result = _without_conversions(graph.node, list(written.inputs), final)

    # The whole graph gives the output to check, and the tensors at both cuts.
    inner = [name for name in (*sources, result) if name not in (*written.inputs, final)]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    outputs = _session(model, threads=1).run([final, *inner], written.inputs)
    values = written.inputs | dict(zip([final, *inner], outputs, strict=True))

    inputs = {name: values[name] for name in sources}
    ends = declare(inputs), declare({result: values[result]})
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, *ends, graph.initializer))
    session = _session(model, threads)
    binding = bind(session, inputs, {result: np.zeros_like(values[result])})
    run = partial(session.run_with_iobinding, binding)
    run()
    if not np.allclose(binding.copy_outputs_to_cpu()[0], values[result], rtol=1e-3, atol=1e-3):
        raise Declined("its result changes when the conversions are cut")
    method = " + ".join(".".join(filter(None, [node.domain, node.op_type])) for node in nodes)
    return Prepared(run, written.decode(values[final]), method)


def model(cases: Sequence[Case]) -> Iterator[list[Modelled] | Declined]:
    """On NEON it is the peer for the operators whose models need no conversions cut."""

    def job_of(case: Case) -> Job:
        written = write_model(case)
        names = [output.name for output in written.model.graph.output]
        return Job(SESSION, written.model.SerializeToString(), written.inputs, names)

    other = Declined("attention and compressed weights only")
    wanted = [
        job_of(c) if isinstance(c.operator, Attention | CompressedGemm) else other for c in cases
    ]
    is_needed = any(isinstance(job, Job) for job in wanted)
    idle, *results = model_jobs([job_of(SMALLEST) if is_needed else other, *wanted], CORE)
    for result in results:
        yield [replace(result, overhead=idle.cycles)] if isinstance(result, Modelled) else result


def jobs(file: ModelFile, precision: str) -> Iterator[Job | Declined]:
    """A whole model. For float16 it is converted by ONNX Runtime's own tool."""
    if file.is_tflite:
        yield OTHER_FORMAT
        return
    content = file.path.read_bytes()
    if precision == "float16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        half = convert_float_to_float16(onnx.load_from_string(content), keep_io_types=True)
        content = half.SerializeToString()
    yield Job(
        SESSION, content, file.inputs, file.outputs, {"shared": file.shared} if file.shared else {}
    )


def _without_conversions(
    nodes: Sequence[onnx.NodeProto], sources: list[str], result: str
) -> tuple[list[onnx.NodeProto], list[str], str]:
    """The nodes that are left, and the names of their inputs and output."""
    kept = list(nodes)
    while kept[0].op_type in _CONVERSIONS:
        cut = kept.pop(0)
        sources = [cut.output[0] if name == cut.input[0] else name for name in sources]
    while kept[-1].op_type in _CONVERSIONS:
        result = kept.pop().input[0]
    return kept, sources, result


def _optimised(model: onnx.ModelProto) -> onnx.ModelProto:
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "optimised.onnx")
        _session(model, threads=1, optimise_into=path)
        return onnx.load(path)


def _session(
    model: onnx.ModelProto, threads: int, optimise_into: Path | None = None
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3  # it warns that a saved graph suits only this CPU
    if optimise_into:
        options.optimized_model_filepath = str(optimise_into)
        # Otherwise its 8-bit sums saturate on CPUs without VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = model.SerializeToString()
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
