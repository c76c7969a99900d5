"""`tilewright explain`."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from tilewright.cli.display import print_precision, print_sizes, print_table
from tilewright.codegen.lower import listing
from tilewright.emit.names import name_sizes
from tilewright.frontends import read_module
from tilewright.ir import Node
from tilewright.ir.kernel import Kernel
from tilewright.ir.node import node_table
from tilewright.measure.options import select_kernels
from tilewright.measure.simulator.gpu import mesa
from tilewright.options import ModelOptions
from tilewright.passes import held_back
from tilewright.passes.decisions import Remark
from tilewright.pipeline import compile_module, compile_nodes, module_nodes, optimised
from tilewright.planning.plan import Plan
from tilewright.schedules import Space
from tilewright.targets import Target, resolve_target
from tilewright.targets.simulated_gpus import nearest_gpu
from tilewright.text import inline_table
from tilewright.tuning.choose import find_records


def run(
    source: Path,
    target_name: str,
    system: str | None,
    records: Path | None,
    kernels: Sequence[str],
    brief: bool,
    options: ModelOptions,
) -> None:
    target, module = resolve_target(target_name, os=system), read_module(source, options)
    found, ready = find_records(source, records), optimised(module, [target])[target]
    if module.graph and not kernels:
        variant = compile_module(ready, target, found)
        for plan, (name, graph) in zip(variant.plans, module.graphs.items(), strict=True):
            if len(variant.plans) > 1:
                print(f"Entry {name!r}")
            _print_plan(plan)
            print_precision(plan.precision, target.name)
            _print_remarks(held_back(graph, module.precisions.get(name)), target)
        named = {k.node.name: k for k in variant.distinct_kernels}.values()
        rows = [
            (
                k.node.name,
                k.origin,
                inline_table(k.config),
                k.note,
                "; ".join(_register_usage(k, target)),
            )
            for k in named
        ]
        print_table(["kernel", "origin", "config", "note", "registers"], rows)
        return
    nodes = {node.name: node for node in module_nodes(ready, target)[::-1]}
    chosen = select_kernels([*nodes.values()][::-1], kernels)
    for kernel in compile_nodes(module.name, chosen, target, found):
        print(f"{kernel.node.name}: {kernel.node.operator.op} for {target.name}")
        for label, text in _facts(kernel, target):
            print(f"  {label:10} {text}")
        if not brief:
            print(listing(kernel.node, target, kernel.config))
        print()


def _print_plan(plan: Plan) -> None:
    ports = enumerate([*plan.inputs, *plan.outputs])
    print_table(
        [">port", "name", "type", "shape"],
        [(i, t.name, t.dtype, list(t.shape)) for i, t in ports],
    )
    print_sizes(plan.ranges, (need.message for need in plan.conditions))
    print()
    print_table(
        [">layer", "result", "computes", "reads -> writes (arena offset+bytes)"],
        [(i, layer.name, layer.summary, layer.memory) for i, layer in enumerate(plan.layers)],
    )
    print(f"\narena      {plan.arena_bytes} bytes, of which {plan.live_bytes} are live at once")
    print(f"scratch    {plan.scratch_bytes} bytes for each thread")
    if plan.state_bytes:
        print(f"state      {plan.state_bytes} bytes, in {len(plan.state_tensors)} tensors")
    print(f"constants  {len(plan.constants)} bytes\n")


def _print_remarks(remarks: Iterable[Remark], target: Target) -> None:
    rows = []
    for value, optimisation, reason in remarks:
        assert value.operator is not None
        name = value.title
        schedule = Space(Node(name, value.operator.changed(exact=True)), target).held_back
        rows.append((name, f"the {schedule} schedule" if schedule else optimisation, reason))
    if rows:
        print_table(["result", "held back", "because"], rows)
        print()


def _register_usage(kernel: Kernel, target: Target) -> list[str]:
    """Of each of its functions on a phone's GPU, once Mesa has been fetched."""
    if not (target.gpu and target.gpu.is_mobile and mesa.is_fetched()):
        return []
    gpu = nearest_gpu(target.gpu)
    shaders = mesa.compile_source(gpu, kernel.compiled.code.decode()).values()
    return [
        f"{x.name.rpartition('__')[2]}: {x.registers}, with {x.spills} spills (Mesa, {gpu.name})"
        for x in shaders
    ]


def _facts(kernel: Kernel, target: Target) -> list[tuple[str, str]]:
    node, compiled = kernel.node, kernel.compiled
    space, named = Space(node, target), partial(name_sizes, names=node.operator.size_names())
    facts = [
        (t.name, f"{t.dtype} {t.shape_text}" + ", strided" * (t.name in node.strided))
        for t in node.operator.tensors()
    ]
    axes = (f"{axis.name} 0 to {named(axis.extent)} by {axis.step}" for axis in compiled.window)
    knobs = space.knobs(str(kernel.config["schedule"]))
    choices = {"schedule": space.schedules, **knobs}
    facts += [
        *[("keys", inline_table(node_table(node)))] * node.is_layer,
        ("config", inline_table(kernel.config)),
        ("origin", f"{kernel.origin} ({kernel.note})" if kernel.note else kernel.origin),
        *(
            ("" if i else "choices", f"{key}: {' '.join(map(str, values)).lower()}")
            for i, (key, values) in enumerate(choices.items())
        ),
        *[("held back", f"{space.held_back}, as the kernel is exact")] * bool(space.held_back),
        ("window", "; ".join(axes)),
        ("packed", f"{named(compiled.packed_bytes)} bytes"),
        ("scratch", f"{named(compiled.scratch_bytes)} bytes"),
    ]
    if target.gpu:
        usage = _register_usage(kernel, target)
        facts += [("" if i else "registers", text) for i, text in enumerate(usage)]
        return [*facts, ("local", f"{compiled.local_bytes} bytes")]
    return [*facts, ("stack", f"{compiled.stack_bytes} bytes")]
