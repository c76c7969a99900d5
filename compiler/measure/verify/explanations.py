"""Says what `verify` could not compare in a model, and which differences it let pass, and why."""

from collections.abc import Iterator, Sequence

from tilewright.artifact.manifest import LayerRecord, ModelRecord
from tilewright.frontends.models import quoted
from tilewright.measure.result import Arbitration, Flip, Result
from tilewright.measure.verify.bounds import WHOLE_RUN
from tilewright.measure.verify.rounding import LAYER_TOLERANCES

_FLOAT32_ERROR = LAYER_TOLERANCES["float32"] * WHOLE_RUN  # the most that passes with no excuse
_FIRST_SHOWN = 2  # of a run's excuses; a quantized model has some in every layer


def layer_title(layers: Sequence[LayerRecord], index: int) -> str:
    return f"layer {index}, {quoted(layers[index].name)} ({layers[index].summary})"


def explanations(runs: Sequence[tuple[str, ModelRecord, Result]], runtime: str) -> Iterator[str]:
    """Each run has its name, and the record of the code that ran."""
    for name, record, result in runs:
        if result.status == "ok":
            yield from (f"{name}: {line}" for line in _excuses(record, result, runtime))
    records = {record.name: record for _, record, _ in runs}
    layers = [layer for record in records.values() for layer in record.layers]
    if others := sum(not layer.result for layer in layers):
        yield (
            f"{len(layers) - others} of {len(layers)} layers can be compared. The others give no "
            "tensor of the model, so they are judged by the layers or the status that follow."
        )


def _excuses(record: ModelRecord, result: Result, runtime: str) -> Iterator[str]:
    """The first ones, from which the outputs' error comes, and those of the worst layer."""
    excused = [excuse for _, excuse in sorted(result.details.excused.items())]
    errors = result.details.layer_errors
    worst = max(errors, key=errors.__getitem__, default=None)
    shown = [x for place, x in enumerate(excused) if place < _FIRST_SHOWN or x.layer == worst]
    yield from (_sentence(record, excuse, runtime) for excuse in shown)
    rest = [excuse for excuse in excused if excuse not in shown]
    if flips := [excuse for excuse in rest if isinstance(excuse, Flip)]:
        operators = " and ".join(sorted({flip.operator for flip in flips}))
        yield f"likewise {operators} flipped {_extent(flips)}, all within rounding."
    if others := [excuse for excuse in rest if isinstance(excuse, Arbitration)]:
        yield f"likewise float64 excuses {_extent(others)}."
    if excused:
        yield (
            f"with those elements set to {runtime}'s, the outputs are within tolerance. The "
            "table's errors include them, and all that follows from them."
        )
    elif max(result.error or 0, errors.get(worst or 0, 0)) > _FLOAT32_ERROR:
        yield "no decision flipped. The error is within that of 16-bit floats."


def _extent(excuses: Sequence[Flip | Arbitration]) -> str:
    count, layers = sum(x.count for x in excuses), len({x.layer for x in excuses})
    return f"{_counted(count, 'element')} in {_counted(layers, 'more layer')}"


def _sentence(record: ModelRecord, excuse: Flip | Arbitration, runtime: str) -> str:
    if excuse.port < 0:
        place = layer_title(record.layers, excuse.layer)
    else:
        place = f"the output {quoted(record.every_output[excuse.port].name)}"
    elements = f"{excuse.count} of {_counted(excuse.size, 'element')}"
    if isinstance(excuse, Arbitration):
        return (
            f"in {place}, {elements} differ by rounding, which is large here: {runtime} is itself "
            f"{excuse.theirs:.1e} from a float64 evaluation, and the library {excuse.ours:.1e}."
        )
    threshold = "the runner-up" if excuse.operator.startswith("arg_") else "the threshold"
    return (
        f"in {place}, {excuse.operator} flipped {elements}. That is within rounding: at worst, the "
        f"deciding value is {excuse.distance:.1e} from {threshold}, and rounding can move it by "
        f"{excuse.allowed:.1e}."
    )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
