"""What a header declares for each of a library's models."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tilewright.artifact.abi import MAIN_ENTRY
from tilewright.artifact.sizes import highest
from tilewright.emit.names import c_types, kernel_identifiers, member_fields, unused_name
from tilewright.planning.plan import Plan

# A character is at most 6 bytes of a string, of which a C99 compiler must accept 4095.
MAX_TEXT = 512


@dataclass(frozen=True)
class Port:
    field: str
    c_type: str
    pointer_type: str
    summary: str
    macro: str
    most_elements: int


@dataclass(frozen=True)
class NamedSize:
    name: str
    field: str
    macro: str
    least: int
    most: int
    is_found: bool
    example: int


@dataclass(frozen=True)
class Entry:
    name: str
    prefix: str
    macro: str
    input_count: int
    ports: list[Port]
    sizes: list[NamedSize]
    conditions: list[str]
    state: list[str]
    """For people: the tensors that it reads and writes there."""


def describe_entries(
    library: str, plans: Sequence[Plan], opencl: bool, has_weights_file: bool
) -> list[Entry]:
    macros: set[str] = set()
    identifiers = kernel_identifiers(plan.name for plan in plans)
    prefixes = [library if each == MAIN_ENTRY else f"{library}_{each}" for each in identifiers]
    taken = ["weights"] * has_weights_file
    return [
        _entry(library, *pair, opencl, taken, macros) for pair in zip(prefixes, plans, strict=True)
    ]


def _entry(
    library: str, prefix: str, plan: Plan, opencl: bool, taken: list[str], macros: set[str]
) -> Entry:
    def macro(*words: str) -> str:
        return unused_name("_".join([prefix, *words]).upper(), macros)

    inputs, outputs = ([tensor.name for tensor in each] for each in (plan.inputs, plan.outputs))
    roles = {"input": inputs, "output": outputs, "size": [*plan.ranges]}
    fields = iter(member_fields(library, roles, taken + ["state"] * bool(plan.state_bytes)))
    ports = [
        Port(
            field := next(fields),
            *c_types(library, tensor.dtype, role == "output", opencl),
            f"{role} {tensor.name[:MAX_TEXT]!a}: {tensor.dtype} {list(tensor.shape)}",
            macro(field, "elements"),
            highest(prod(tensor.shape)),
        )
        for role, tensors in (("input", plan.inputs), ("output", plan.outputs))
        for tensor in tensors
    ]
    example = plan.example_sizes
    sizes = [
        NamedSize(
            name, field, macro(field, "max"), *bounds, name in plan.found_sizes, example[name]
        )
        for (name, bounds), field in zip(plan.ranges.items(), fields, strict=True)
    ]
    conditions = [need.message for need in plan.conditions]
    state = [
        f"{verb} {len(some)} tensor{'s' * (len(some) > 1)}, from {some[0].name[:MAX_TEXT]!a}: "
        f"{some[0].dtype} {list(some[0].shape)}"
        for verb, some in (("reads", plan.state_inputs), ("writes", plan.state_outputs))
        if some
    ]
    return Entry(plan.name, prefix, macro("entry"), len(inputs), ports, sizes, conditions, state)
