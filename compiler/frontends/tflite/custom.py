"""Custom operators, for which the user's own definitions stand."""

from flatbuffers import flexbuffers

from tilewright.errors import Error
from tilewright.frontends.plugins import custom_results
from tilewright.frontends.tflite.call import Converter
from tilewright.frontends.tflite.file import Operation
from tilewright.ops.user import custom_node


def converter(operation: Operation) -> Converter | None:
    if not (function := operation.custom_code and custom_node("tflite", operation.custom_code)):
        return None
    options, labels = operation.custom_options, [tensor.name for tensor in operation.outputs]
    return lambda call: custom_results(function, call.values, keys_of(options), labels)


def keys_of(options: bytes) -> dict[str, object]:
    if not options:
        return {}
    try:
        table = flexbuffers.GetRoot(options).AsMap
        return {key.AsKey: _value(table[place]) for place, key in enumerate(table.Keys)}
    except Exception:  # the reader checks nothing, so damage can raise anything
        raise Error("its options are not a FlexBuffers map of values and lists of values") from None


def _value(item: flexbuffers.Ref) -> object:
    """Nesting is refused, since a few bytes of shared vectors can stand for gigabytes."""
    if item.IsMap or (item.IsVector and any(x.IsVector for x in item.AsVector)):
        raise ValueError
    return item.Value
