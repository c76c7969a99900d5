"""Cuts a model's layer, which is always called in one way, to the functions that it needs."""

from collections.abc import Mapping
from dataclasses import replace

from tvm import tirx

from tilewright.artifact.sizes import at_typical_sizes
from tilewright.ir import Node
from tilewright.ir.dim import as_dim, substituted
from tilewright.schedules.analysis import Int
from tilewright.schedules.cpu.backend import backend_of
from tilewright.schedules.cpu.movement import copy_function
from tilewright.schedules.program import Function, Program, Window
from tilewright.targets import Cpu, Target


def layer_program(program: Program, node: Node, target: Target) -> Program:
    """What is left to do at run time. An OpenCL layer always runs its whole window."""
    window, pack, run = program.window, program.pack, program.run
    if node.has_constant_weights:
        pack = ()
    elif program.run_unpacked and at_typical_sizes(as_dim(program.unpacked_when)):
        pack, run = (), program.run_unpacked
    if target.gpu:
        run = tuple(_with_values(function, window.whole()) for function in run)
        window = Window(window.index_dtype)
    packed_bytes = program.packed_bytes if pack or node.has_constant_weights else 0
    return Program(
        window, run, pack, packed_bytes=packed_bytes, scratch_bytes=program.scratch_bytes
    )


def host_packing(program: Program, target: Target, host: Cpu) -> Program:
    """The program that packs its weights on this machine."""
    copies = (
        replace(copy_function(stage, backend_of(host)), name=f"pack{i}")
        for i, stage in enumerate(program.packing)
    )
    return Program(program.window, (), tuple(copies) if target.gpu else program.pack)


def _with_values(function: Function, values: Mapping[str, Int]) -> Function:
    """The values may bring in sizes that it had no use for."""
    parameters = [variable for variable in function.tir.params if variable.name not in values]
    body, groups = substituted(function.tir.body, values), function.groups
    sizes = tirx.analysis.undefined_vars(body, parameters)
    arguments = (variable for variable in function.arguments if variable.name not in values)
    return replace(
        function,
        tir=tirx.PrimFunc([*parameters, *sizes], body),
        arguments=(*arguments, *sizes),
        groups=groups if isinstance(groups, int) else substituted(groups, values),
    )
