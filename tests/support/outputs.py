"""What compiled kernels give for chosen arguments."""

from tilewright.graph import Node
from tilewright.measure.candidates import Case, measure
from tilewright.measure.plan import Settings
from tilewright.targets import resolve_target


def kernel_outputs(target, calls):
    """The output for each (operator, arguments), once it has passed the measuring program's checks.

    Those compare it with the reference, NaN and infinity included, between guard pages.
    """
    cases = []
    for operator, arrays in calls:
        pairs = (
            zip(t.shape, a.shape, strict=True)
            for t, a in zip(operator.inputs(), arrays, strict=True)
        )
        sizes = {size.name: n for axes in pairs for size, n in axes if not isinstance(size, int)}
        cases.append(Case(Node("kernel", operator), sizes=sizes, inputs=arrays))
    results = measure(cases, resolve_target(target), settings=Settings(keep_outputs=True))
    failures = [
        f"{case.node.operator!r}: {result.status}: {result.message}"
        for case, result in zip(cases, results, strict=True)
        if result.status != "ok"
    ]
    assert not failures, "\n".join(failures)
    return [result.output for result in results]
