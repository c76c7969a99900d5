"""No default kernel spills on Mali or Adreno, or asks for a larger group than it can have.

TILEWRIGHT_MODELS names a folder of .onnx and .tflite files.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from support.draw import draw_operator

from benchmarks import suite
from benchmarks.models import zoo
from benchmarks.models.subject import from_zoo, public, readable
from tilewright import pipeline
from tilewright.frontends import read_module
from tilewright.ir import Node
from tilewright.measure.simulator.gpu import compile_source
from tilewright.ops import OPERATORS, Attention, LayerNorm, Softmax
from tilewright.ops.half import in_half
from tilewright.options import ModelOptions
from tilewright.schedules import Space
from tilewright.targets import resolve_target
from tilewright.targets.gpus import GPUS
from tilewright.targets.simulated_gpus import SIMULATED_GPUS

FOLDER = os.environ.get("TILEWRIGHT_MODELS")
NO_FOLDER = pytest.mark.skip(reason="set TILEWRIGHT_MODELS to a folder of public models")
MODELS = [pytest.param(None, marks=NO_FOLDER, id="")]
if FOLDER:
    names = {name for name, _, _ in zoo.ADOPTED.values()}
    adopted = (model for model in zoo.suite(Path(FOLDER)) if model.name in names)
    MODELS = [*readable(public(Path(FOLDER))), *from_zoo(adopted)]
DEVICES = ["mali-g57", "mali-g610", "adreno-740"]
LONG_ROWS = [Softmax(input=(4, 8192)), LayerNorm(input=(32, 4096))]


def faults(nodes, device):
    """A line for each launch of a run that has one. One program holds them all, as in a library."""
    kernels = pipeline.compile_nodes("defaults", nodes, resolve_target(f"opencl:{device}"))
    calls = {call.symbol: (call, kernel) for kernel in kernels for call in kernel.compiled.run}
    source = b"".join(dict.fromkeys(kernel.compiled.code for kernel in kernels)).decode()
    shaders = compile_source(SIMULATED_GPUS[device], source, "-w -cl-std=CL3.0", tuple(calls))
    return [
        f"{kernel.node.name} {dict(kernel.config)}: {shader.spills} spills, "
        f"groups of {call.group_size} of at most {shader.group_limit}"
        for symbol, (call, kernel) in calls.items()
        if (shader := shaders[symbol]).spills or call.group_size > shader.group_limit
    ]


def test_kernels_that_need_many_registers_fit():
    operators = [
        suite.depthwise((14, 14, 32), 5, **suite.RELU).operator,
        suite.depthwise((14, 14, 32), 5, **suite.RELU, **suite.INT8).operator,
        in_half(suite.depthwise((56, 56, 64), 5, 2).operator),
        suite.gemm(196, 96, 64, **suite.EXPAND).operator,
        *LONG_ROWS,
        Attention(q=(1, 9, "m", 64), k=(1, 3, "n", 64), v=(1, 3, "n", 64), causal=True),
    ]
    assert faults([Node(f"k{i}", x) for i, x in enumerate(operators)], "mali-g57") == []


@pytest.mark.parametrize("name", [name for name, gpu in GPUS.items() if gpu.is_mobile])
def test_long_rows_ask_for_groups_that_any_kernel_can_have(name):
    target = resolve_target(name)
    for operator in LONG_ROWS:
        space = Space(Node("k", operator), target)
        (function,) = space.build(space.complete({})).run
        assert function.group_size <= target.gpu.safe_group_size


@pytest.mark.parametrize("op", OPERATORS)
def test_no_operator_asks_for_a_group_that_a_kernel_might_not_have(op):
    target, dtypes = resolve_target("opencl:mali-g57"), OPERATORS[op].dtypes
    for seed in range(2):
        operator = draw_operator(np.random.default_rng(seed), op, dtypes[seed % len(dtypes)])
        space = Space(Node("k", operator), target)
        largest = max(function.group_size for function in space.build(space.default()).run)
        assert largest <= target.gpu.safe_group_size, operator


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_the_suite_fits(device):
    assert faults([Node(case.name, case.operator) for case in suite.CPU], device) == []


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_a_model_fits(model, device):
    module = read_module(model.path, ModelOptions())
    assert faults(pipeline.tunable_nodes(module, resolve_target(f"opencl:{device}")), device) == []


@pytest.mark.slow
@pytest.mark.skipif(not FOLDER, reason=NO_FOLDER.kwargs["reason"])
@pytest.mark.parametrize("device", DEVICES)
def test_both_branches_of_silero_fit(device):
    options = ModelOptions(inputs={"input": (1, 576), "state": (2, 1, 128)})
    module = read_module(Path(FOLDER) / "silero_vad.onnx", options)
    assert faults(pipeline.tunable_nodes(module, resolve_target(f"opencl:{device}")), device) == []
