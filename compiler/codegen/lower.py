"""From a node and its config to a compiled kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.codegen import llvm, opencl
from tilewright.codegen.layer import host_packing, layer_program
from tilewright.ir import Config, Node
from tilewright.ir.conditions import Precondition
from tilewright.ir.dim import as_dim
from tilewright.ir.kernel import Argument, Call, CompiledKernel, WindowAxis
from tilewright.schedules import Space
from tilewright.schedules.analysis import Memory
from tilewright.schedules.analysis.tensors import joined_tables
from tilewright.schedules.builder.formula import scalar
from tilewright.schedules.program import Function, Program
from tilewright.targets import Target, resolve_target


@dataclass(frozen=True)
class Listing:
    tir: str
    code: str
    language: str

    def __str__(self) -> str:
        return f"\n--- TIR ---\n{self.tir}\n\n--- {self.language} ---\n{self.code}"


def lower(node: Node, target: Target, config: Config, prefix: str) -> CompiledKernel:
    space = Space(node, target)
    program, computation = space.build(config), space.computation
    packer = None
    if node.has_constant_weights:
        host = resolve_target("host")
        packer = _compiled(host_packing(program, target, host.cpu), host, f"{prefix}host")
    preconditions = tuple(
        Precondition(as_dim(scalar(condition, computation.index_dtype), is_checked=False), message)
        for condition, message in computation.requirements
    )
    return replace(
        _compiled(_finished(program, node, target), target, prefix),
        borders=computation.borders,
        preconditions=preconditions,
        tables=joined_tables(node.operator)[0] if target.gpu and not node.is_layer else b"",
        packer=packer,
    )


def _finished(program: Program, node: Node, target: Target) -> Program:
    program = layer_program(program, node, target) if node.is_layer else program
    is_slow = target.gpu and not target.gpu.has_fast_integers
    return opencl.with_cheap_indices(program, node) if is_slow else program


def _compiled(program: Program, target: Target, prefix: str) -> CompiledKernel:
    def calls(functions: Sequence[Function]) -> tuple[Call, ...]:
        return tuple(_call(function, prefix) for function in functions)

    text, steps = generate(program, target, prefix), program.window.steps
    return CompiledKernel(
        window=tuple(WindowAxis(a.name, as_dim(a.extent), step) for a, step in steps.items()),
        borders={},
        preconditions=(),
        pack=calls(program.pack),
        run=calls(program.run),
        run_unpacked=calls(program.run_unpacked),
        unpacked_when=as_dim(program.unpacked_when),
        packed_bytes=as_dim(program.packed_bytes),
        scratch_bytes=as_dim(program.scratch_bytes),
        code=text.encode() if target.gpu else llvm.assemble(text, target.cpu, target.platform),
        stack_bytes=0 if target.gpu else llvm.stack_bytes(text, target.cpu),
        local_bytes=max(function.local_bytes for function in program.functions()),
    )


def listing(node: Node, target: Target, config: Config) -> Listing:
    program = _finished(Space(node, target).build(config), node, target)
    scripts = (function.tir.script() for function in program.functions())
    language = "OpenCL" if target.gpu else "assembly"
    return Listing("\n\n".join(scripts), generate(program, target, "kernel"), language)


def generate(program: Program, target: Target, prefix: str) -> str:
    functions = {f"{prefix}_{function.name}": function for function in program.functions()}
    tables = {m.name: m.table for f in program.functions() for m in f.tables if m.table is not None}
    if target.gpu:
        return opencl.source(functions, tables)
    bodies = {name: function.tir for name, function in functions.items()}
    return llvm.assembly(bodies, tables, target.cpu, target.platform)


def _call(function: Function, prefix: str) -> Call:
    arguments = []
    for variable in function.arguments:
        value = function.overrides.get(variable.name, variable.name)
        value = value if isinstance(value, str) else as_dim(value)
        arguments.append(Argument(value, isinstance(variable, Memory)))
    symbol = f"{prefix}_{function.name}"
    return Call(symbol, tuple(arguments), as_dim(function.groups), function.group_size)
