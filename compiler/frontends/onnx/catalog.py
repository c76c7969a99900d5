"""The operators that are read, and a check of each node against ONNX's schema."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from onnx import (
    AttributeProto,
    FunctionProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    TypeProto,
    defs,
    helper,
)

from tilewright.errors import Error
from tilewright.frontends.models import MAX_NODES, quoted
from tilewright.frontends.onnx import (
    attention,
    compressed,
    constants,
    control,
    detection,
    indexing,
    matrices,
    movement,
    noise,
    pointwise,
    pools,
    quantized,
    recurrent,
    reductions,
    resizing,
    scatters,
    signals,
    warping,
    windows,
)
from tilewright.frontends.onnx.tensors import type_code
from tilewright.ir import Value
from tilewright.ir.fields import HALVES

OLDEST_OPSET = 7
NEWEST_OPSET = 29
"""A later opset is read too, for the operators that the onnx package says have not changed."""
DOMAINS = ("", "ai.onnx")

_MODULES = (
    attention,
    compressed,
    constants,
    indexing,
    matrices,
    movement,
    noise,
    pointwise,
    quantized,
    recurrent,
    reductions,
    resizing,
    pools,
    signals,
    warping,
    detection,
    scatters,
    windows,
)
CONVERTERS = {name: item for module in _MODULES for name, item in module.CONVERTERS.items()}
EXPANDED = (
    "Attention",
    "CausalConvWithState",
    "CenterCropPad",
    "GeGLU",
    "GroupedMatMul",
    "Unpack",
    "LinearAttention",
    "RMSNormalization",
    "Shrink",
    "Softsign",
    "SwiGLU",
    "Swish",
    "ThresholdedRelu",
)
"""These are read through ONNX's own definitions of them in simpler operators, in float32."""
COMPOSED = (
    "AffineGrid",
    "BatchNormalization",
    "Celu",
    "DFT",
    "Det",
    "DeformConv",
    "GlobalLpPool",
    "GroupNormalization",
    "InstanceNormalization",
    "LRN",
    "LogCumSumExp",
    "LpNormalization",
    "LpPool",
    "Mean",
    "MeanVarianceNormalization",
    "Pow",
    "STFT",
    "Sum",
)
"""Their converters take several steps of arithmetic, and so are given float32 for float16."""
MOVES = frozenset(
    [*movement.CONVERTERS, *indexing.CONVERTERS, *scatters.CONVERTERS, "Shape", "Size"]
)
"""These do no arithmetic on floats."""
SUPPORTED = frozenset([*CONVERTERS, *EXPANDED, *control.CONVERTERS])


class Schema(NamedTuple):
    """An operator at one opset, copied out of C++ once."""

    definition: Any
    """An OpSchema, whose type stubs lack its functions."""
    attribute_types: dict[str, int]
    required: list[str]
    defaults: dict[str, AttributeProto]
    input_types: list[tuple[str, set[str]]]
    """Each input's type variable and the types that it may have."""
    output_types: list[str]
    """Each output's type variable."""

    def faults(self, node: NodeProto, attributes: Mapping[str, AttributeProto]) -> Iterator[str]:
        for name, attribute in attributes.items():
            if name not in self.attribute_types:
                yield f"attribute {quoted(str(name))}"
            elif attribute.type != self.attribute_types[name]:
                yield f"attribute {name} has the wrong type"
        yield from (
            f"attribute {name} is missing" for name in self.required if name not in attributes
        )
        definition = self.definition
        if not definition.min_input <= len(node.input) <= min(definition.max_input, MAX_NODES):
            yield f"{len(node.input)} inputs"
        elif any(
            not name and formal.option != defs.OpSchema.FormalParameterOption.Optional
            for name, formal in zip(
                node.input[: definition.min_input], definition.inputs, strict=False
            )
        ):
            yield "an input is missing"
        if not definition.min_output <= len(node.output) <= min(definition.max_output, MAX_NODES):
            yield f"{len(node.output)} outputs"

    def result_types(self, inputs: Sequence[Value | None]) -> list[str | None]:
        """Checks the inputs' types, and gives those of the outputs that follow from them."""
        bound: dict[str, str] = {}
        for place, value in enumerate(inputs):
            if value is None:
                continue
            variable, allowed = self.input_types[min(place, len(self.input_types) - 1)]
            if _type_text(value.dtype) not in allowed:
                raise Error(f"ONNX does not allow input {place + 1} to be {value.dtype}")
            if bound.setdefault(variable, value.dtype) != value.dtype:
                raise Error(f"its inputs are both {bound[variable]} and {value.dtype}")
        return [bound.get(variable) for variable in self.output_types]

    def function(
        self,
        node: NodeProto,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, AttributeProto],
    ) -> FunctionProto:
        """ONNX's definition of a node in simpler operators, with float32 in place of float16."""
        definition = self.definition
        if not definition.has_context_dependent_function:
            version = max(definition.function_opset_versions)
            return FunctionProto.FromString(definition.get_function_with_opset_version(version))
        call = NodeProto(op_type=node.op_type, attribute=attributes.values())
        for attribute, name in zip(call.attribute, attributes, strict=True):
            attribute.name = name
        call.input.extend("input" if value else "" for value in inputs)
        call.output.extend("output" if name else "" for name in node.output)
        types = [_wide_type(value) if value else TypeProto() for value in inputs]
        text = definition.get_context_dependent_function_with_opset_version(
            max(definition.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [kind.SerializeToString() for kind in types],
        )
        if not text:
            raise Error("ONNX does not define it for these inputs and attributes")
        return FunctionProto.FromString(text)


def _wide_type(value: Value) -> TypeProto:
    dtype = "float32" if value.dtype in HALVES else value.dtype
    shape = [size if isinstance(size, int) else size.text for size in value.shape]
    return helper.make_tensor_type_proto(type_code(dtype), shape)


def opset_of(imports: Iterable[OperatorSetIdProto], default: int | None = None) -> int:
    """Of several imports the last one holds, as in ONNX Runtime."""
    opset = [default, *(item.version for item in imports if item.domain in DOMAINS)][-1]
    if opset is None:
        raise Error("the model names no opset, so it may be truncated")
    if (newest := defs.onnx_opset_version()) < opset or opset < OLDEST_OPSET:
        raise Error(f"the model has opset {opset}; accepted: {OLDEST_OPSET} to {newest}")
    return opset


@cache
def _type_text(dtype: str) -> str:
    return f"tensor({TensorProto.DataType.Name(type_code(dtype)).lower()})"


def has(name: object, opset: int) -> bool:
    """A name that is not UTF-8 arrives as bytes."""
    return isinstance(name, str) and defs.has(name, opset)


@cache
def schema(name: str, opset: int) -> Schema:
    if not has(name, opset):
        raise Error(f"it is not in opset {opset}")
    definition = defs.get_schema(name, opset)
    if definition.since_version > NEWEST_OPSET:
        raise Error(f"its form of opset {definition.since_version}")
    attributes: dict[str, Any] = definition.attributes
    return Schema(
        definition,
        {key: attribute.type.value for key, attribute in attributes.items()},
        [key for key, attribute in attributes.items() if attribute.required],
        {key: default for key, item in attributes.items() if (default := item.default_value).type},
        [(formal.type_str, set(formal.types)) for formal in definition.inputs],
        [formal.type_str for formal in definition.outputs],
    )
