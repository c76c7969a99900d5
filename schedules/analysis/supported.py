"""What the schedules can compute. A definition with anything else is refused, by name.

A definition is checked in five places, each of which raises `Unsupported` or declines:

| File | Checks |
|---|---|
| `inline` | That each TE construct has a `Term` |
| `reducing` | That all reductions are simple and share one row. If not, each becomes a loop |
| `plain` | That a reduction is an `Accumulation`, as the schedules of windows and products assume |
| this one | The stages: their types, operations and axes |
| `bounds` | That indices stay inside their tensors |
"""

from collections.abc import Iterable, Mapping, Sequence
from math import prod

from tvm import tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.ir.fields import FLOATS, HALVES
from tilewright.schedules.analysis.access import Int, Term, Use
from tilewright.schedules.analysis.computation import Stage
from tilewright.schedules.analysis.indices import BITWISE, LOGIC
from tilewright.schedules.analysis.tensors import BoundTensor


class Unsupported(Exception):
    """Its text is the construct, as a phrase that can follow "which has"."""


# No back end computes in float64, and OpenCL's holds the bits of a float16 in a uint16.
TYPES = tuple(dtype for dtype in DTYPES if dtype not in ("float64", "uint16"))
NUMBERS = tuple(dtype for dtype in TYPES if DTYPES[dtype].kind != "bool")
INTEGERS = tuple(dtype for dtype in NUMBERS if DTYPES[dtype].kind != "float")

_OPERATIONS = {
    **dict.fromkeys(("const", "variable", "axis", "read", "look_up", "gather"), TYPES),
    **dict.fromkeys(("total", "accumulator", "loop", "result", "cast", "min", "max"), TYPES),
    **dict.fromkeys(("add", "sub", "mul", "div"), NUMBERS),
    # OpenCL's back end has no name for a vector of uint64.
    "select": tuple(dtype for dtype in TYPES if dtype != "uint64"),
    "reinterpret": tuple(dtype for dtype in NUMBERS if dtype != "uint64"),
    **dict.fromkeys(("mod", "floordiv", "floormod", "shl", "shr", "bitnot"), INTEGERS),
    **dict.fromkeys(BITWISE, (*INTEGERS, "bool")),
    **dict.fromkeys(LOGIC, ("bool",)),
    **dict.fromkeys(("fabs", "sqrt", "nearbyint"), FLOATS),
    # The functions of `ops.arithmetic`, which every back end spells.
    "rounded": FLOATS,
    "power_of_two": ("float16",),
    **dict.fromkeys(("exact_sum", "exact_difference", "exact_product"), ("float32",)),
    **dict.fromkeys(("quick_quotient", "quotient_to_round", "seldom"), ("float32",)),
    "short_product": ("int16",),
    "high_product": ("int32",),
    "rounding_shift": ("int32",),
}
"""Each `Term.op`, and the types that it may give."""


def check_stages(
    stages: Sequence[Stage],
    uses: Sequence[Use],
    tensors: Mapping[str, BoundTensor],
    sizes: Iterable[str],
) -> None:
    """For stages whose axes are as the definition has them. `sizes` are the sizes' variables."""
    variables = _wrapper_variables(tensors) | {*sizes}
    for use in uses:
        for term in (*use.indices, *use.conditions[-1:]):
            _check_formula(term, variables)
    for stage in stages:
        for formula in stage.formulas():
            _check_formula(formula, variables)
        _check_axes(stage, variables)
        if stage.value.dtype != (dtype := stage.output.memory.dtype):
            raise Unsupported(f"a store of {stage.value.dtype} to an output of {dtype}")
        if any(stage.output.offset.reads()) and not stage.is_update:
            raise Unsupported("a store whose place depends on an input's values")
    if not any(stage.choice or stage.reversals for stage in stages):
        _check_coverage([stage for stage in stages if not stage.is_update], tensors["output"].shape)


def _names(size: Int) -> set[str]:
    return set() if isinstance(size, int) else {v.name for v in tirx.analysis.undefined_vars(size)}


def _wrapper_variables(tensors: Mapping[str, BoundTensor]) -> set[str]:
    """The run-time sizes and strides, and the elements of settings."""
    sizes = {name for t in tensors.values() for n in (*t.shape, *t.strides) for name in _names(n)}
    hosted = ((name, prod(tensor.shape)) for name, tensor in tensors.items() if tensor.on_host)
    return sizes | {f"{name}_{i}" for name, count in hosted for i in range(count)}


def _check_formula(formula: Term, variables: set[str]) -> None:
    for term in formula.nodes():
        if term.dtype not in TYPES:
            raise Unsupported(f"a value of type {term.dtype}")
        if term.op not in _OPERATIONS:
            given = f" of {term.args[0].dtype}" if term.args else ""
            raise Unsupported(f"the function {term.op}{given}")
        if term.dtype not in _OPERATIONS[term.op]:
            raise Unsupported(f"{term.op} of {term.dtype}")
        if term.op == "variable" and term.value.name not in variables:
            raise Unsupported(f"the variable {term.value.name!r}, which is not one of its sizes")
        # A float16 may be held as a float32, whose bits are others.
        if term.op == "reinterpret" and (halves := {term.dtype, term.args[0].dtype} & {*HALVES}):
            raise Unsupported(f"reinterpret of {min(halves)}")


def _check_axes(stage: Stage, variables: set[str]) -> None:
    for axis in stage.all_axes():
        if _names(axis.extent) - variables:
            raise Unsupported(f"the axis {axis.name!r}, whose extent is not fixed or a size")
        if axis.range[1] < 0:
            raise Unsupported(f"the axis {axis.name!r}, which is empty")


def _check_coverage(stages: Sequence[Stage], shape: Sequence[Int]) -> None:
    """Stores without guards must have as many points as the output has elements."""
    counts = [prod(axis.extent for axis in stage.axes) for stage in stages]
    if all(isinstance(count, int) for count in (*counts, prod(shape))):
        is_guarded = any(stage.output.guards for stage in stages)
        if sum(counts) < prod(shape) or (sum(counts) > prod(shape) and not is_guarded):
            raise Unsupported(f"stores of {sum(counts)} values to an output of {prod(shape)}")
