"""From a source to a library: read, optimise, choose configs, lower, plan, emit."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from hashlib import sha256
from itertools import chain
from pathlib import Path

from tilewright.artifact.manifest import FileRecord
from tilewright.codegen.cache import Cache, content_key, file_state
from tilewright.codegen.lower import lower
from tilewright.codegen.packing import Packer
from tilewright.codegen.parallel import Progress, lower_all
from tilewright.codegen.stored import restored, stored
from tilewright.codegen.toolchain import Toolchain
from tilewright.emit.library import Keep, write_library
from tilewright.emit.names import kernel_identifiers, symbol_prefix
from tilewright.emit.variant import Variant
from tilewright.frontends import Source, read_module
from tilewright.ir import Config, Module, Node
from tilewright.ir.kernel import Kernel
from tilewright.ir.module import Precision
from tilewright.ir.node import node_key
from tilewright.options import NO_OPTIONS, ModelOptions
from tilewright.passes import optimise
from tilewright.passes.compressed_weights import note_shared_weights
from tilewright.planning.kernels import bind, step_nodes
from tilewright.planning.planner import plan_graphs
from tilewright.planning.state import State
from tilewright.planning.storage import Step, arrange
from tilewright.schedules import Space
from tilewright.targets import Target, resolve_target, resolve_targets
from tilewright.tuning.choose import choose_config, find_records
from tilewright.tuning.records import MAX_RECORDS_BYTES

_TAG_DIGITS = 12  # 48 bits, so 20,000 kernels collide once in a million libraries


def build(
    source: Source,
    target: str = "host",
    host: str | None = None,
    out: str | Path | None = None,
    records: str | Path | None = None,
    cc: str | None = None,
    progress: Progress | None = None,
    options: ModelOptions = NO_OPTIONS,
    os: str | None = None,
) -> Path:
    """Builds a library, and returns its folder."""
    targets = resolve_targets(target, host, os)
    return build_module(
        read_module(source, options), targets, out, find_records(source, records), cc, progress
    )


def build_module(
    module: Module,
    targets: Sequence[Target],
    out: str | Path | None = None,
    records: Path | None = None,
    cc: str | None = None,
    progress: Progress | None = None,
    keep: Keep | None = None,
) -> Path:
    """`targets` are one, or CPUs with ever more features.

    If the caller keeps no reference to `module`, the weights that passes replace are freed.
    """
    kernel_identifiers(module.entries)  # refuses before the slow part
    toolchain, name = Toolchain(targets[0].cpu, cc, targets[0].platform), module.name
    files = _file_records(module)
    modules = optimised(module, targets)
    del module

    def variant(target: Target) -> Variant:
        """Frees the rest of the weights, since its plan has its own."""
        return compile_module(modules.pop(target), target, records, progress)

    return write_library(name, [*map(variant, targets)], toolchain, out, files, keep)


def _file_records(module: Module) -> dict[str, FileRecord]:
    hashed = cache(FileRecord.of)
    return {
        name: replace(hashed(origin.path, origin.data_files), options=origin.options)
        for name, graph in module.graphs.items()
        if (origin := graph.origin)
    }


def optimised(module: Module, targets: Sequence[Target]) -> dict[Target, Module]:
    """For each target. Those that compute in the same type share one."""
    made: dict[tuple[frozenset[str], bool], Module] = {}
    graphs = (entry for entry in module.entries.values() if not isinstance(entry, Node))
    has_halves = any(value.dtype == "float16" for graph in graphs for value in graph.values)
    module = replace(module, entries={**module.entries, **note_shared_weights(module.graphs)})

    def for_target(target: Target) -> Module:
        falls_back = frozenset(
            name for name, asked in module.precisions.items() if not target.gains_from(asked.dtype)
        )
        widens = has_halves and not target.gpu and "fp16fml" not in target.cpu.features
        if (key := (falls_back, widens)) not in made:
            precisions = {**module.precisions, **dict.fromkeys(falls_back, Precision("float32"))}
            entries = {
                name: entry
                if isinstance(entry, Node)
                else optimise(entry, precisions.get(name), widens)
                for name, entry in module.entries.items()
            }
            made[key] = replace(module, entries=entries)
        return made[key]

    return {target: for_target(target) for target in targets}


def compile_module(
    module: Module, target: Target, records: Path | None = None, progress: Progress | None = None
) -> Variant:
    """Of a module that has been optimised."""
    state, steps, nodes = _arranged(module, target)
    kernels = compile_nodes(module.name, nodes, target, records, progress)
    if not steps:
        return Variant(target, kernels)
    pack, layers = Packer(kernels).pack, iter(kernels)
    bound = {name: [bind(step, next(layers), pack) for step in own] for name, own in steps.items()}
    plans = plan_graphs(module.graphs, bound, state, target, module.has_weights_file)
    return Variant(target, kernels, plans, module.has_weights_file)


def _arranged(module: Module, target: Target) -> tuple[State, dict[str, list[Step]], list[Node]]:
    """Its state, each model's steps, and the nodes to compile."""
    state = State(module.graphs.values())
    steps = {name: arrange(graph, state) for name, graph in module.graphs.items()}
    layers = _layer_nodes([*chain(*steps.values())], target, module.has_weights_file)
    return state, steps, [*module.nodes, *layers]


def _layer_nodes(steps: Sequence[Step], target: Target, may_change: bool) -> Iterator[Node]:
    """Only a layer that gains from its pruned weights says so, since it is then not tuned."""
    for node in step_nodes(steps, target):
        if may_change:  # so its code assumes nothing of their values
            node = replace(node, sum_bounds=None, nonzero_weights=0)
        is_sparse = node.nonzero_weights and Space(node, target).schedules[0] == "sparse"
        yield node if is_sparse else replace(node, nonzero_weights=0)


def compile_nodes(
    library: str,
    nodes: Sequence[Node],
    target: Target,
    records: Path | None = None,
    progress: Progress | None = None,
) -> list[Kernel]:
    """Symbols are named by content, and nodes that differ only in name are compiled once."""
    prefixes = [symbol_prefix(library, _tag(node, target)) for node in nodes]
    distinct: dict[str, Node] = {}
    for prefix, node in zip(prefixes, nodes, strict=True):
        distinct.setdefault(prefix, node)
    store, state = Cache.of_user(), records and file_state(records, MAX_RECORDS_BYTES)
    jobs = {p: _Job(node, target, records, state, p, store) for p, node in distinct.items()}
    kernels = {prefix: kernel for prefix, job in jobs.items() if (kernel := job.cached())}
    missing = {prefix: (job,) for prefix, job in jobs.items() if prefix not in kernels}
    found, report = len(kernels), progress or (lambda done, total: None)
    for done in range(found):
        report(done, len(jobs))
    made = lower_all(_Job.compiled, [*missing.values()], lambda n, _: report(found + n, len(jobs)))
    kernels |= zip(missing, made, strict=True)
    return [replace(kernels[p], node=node) for p, node in zip(prefixes, nodes, strict=True)]


def _tag(node: Node, target: Target) -> str:
    weights = node.has_constant_weights, *filter(None, [node.nonzero_weights])
    passing = sorted(node.views.items()), node.is_layer, *weights, *node.ranges.items()
    passing += ("inner",) * node.has_inner_input
    content = node_key(node), passing, node.has_large_port, sorted(node.pinned.items()), target.name
    return sha256(ascii(content + (node.sum_bounds or ())).encode()).hexdigest()[:_TAG_DIGITS]


@dataclass(frozen=True)
class _Job:
    """Its config and its code are cached apart, so that new records recompile only new winners."""

    node: Node
    target: Target
    records: Path | None
    records_state: object
    prefix: str
    cache: Cache

    def cached(self) -> Kernel | None:
        choice = restored(self.cache.read(self._choice_key()))
        if choice and (compiled := restored(self.cache.read(self._code_key(choice["config"])))):
            return Kernel(self.node, compiled=compiled, **choice)
        return None

    def compiled(self) -> Kernel:
        node = self.node
        choice = choose_config(node, self.target, self.records)
        key = self._code_key(choice.config)
        if not (compiled := restored(self.cache.read(key))):
            compiled = lower(node, self.target, choice.config, self.prefix)
            self.cache.write(key, stored(compiled))
        self.cache.write(self._choice_key(), stored(asdict(choice)))
        return Kernel(node, choice.config, choice.origin, compiled, choice.note)

    def _choice_key(self) -> str | None:
        return content_key("choice", replace(self.node, name=""), self.target, self.records_state)

    def _code_key(self, config: Config) -> str | None:
        node, settings = replace(self.node, name=""), sorted(config.items())
        packer = resolve_target("host") if node.has_constant_weights else None
        return content_key("code", node, self.target, settings, self.prefix, packer)


def module_nodes(module: Module, target: Target) -> list[Node]:
    """What `compile_module` would compile."""
    return _arranged(module, target)[-1]


def tunable_nodes(module: Module, target: Target) -> list[Node]:
    """Of a module as it was read. A model has one for each step, so some may be equal. Trials have
    dense weights, which say nothing of pruned ones."""
    nodes = module_nodes(optimised(module, [target])[target], target)
    return [node for node in nodes if not node.nonzero_weights]
