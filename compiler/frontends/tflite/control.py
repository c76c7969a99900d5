"""Converters of IF and WHILE."""

from collections.abc import Sequence
from functools import partial

from tilewright.frontends.control import Iteration, branched, looped
from tilewright.frontends.tflite.call import Call, Converters
from tilewright.ir import Value


def _if(call: Call) -> Sequence[Value]:
    options, (condition, *given) = call.options("If"), call.all_values()
    numbers = options.ThenSubgraphIndex, options.ElseSubgraphIndex
    branches = [partial(call.subgraphs.read, number, given) for number in numbers]
    if condition.data is not None:
        return branches[not condition.data.item()]()
    return branched(condition, branches, given)


def _while(call: Call) -> Sequence[Value]:
    options, given = call.options("While"), call.all_values()

    def with_condition(variables: Sequence[Value]) -> list[Value]:
        (goes_on,) = call.subgraphs.read(options.CondSubgraphIndex, variables)
        return [goes_on, *variables]

    def step(variables: Sequence[Value], _: Sequence[Value]) -> Iteration:
        following = call.subgraphs.read(options.BodySubgraphIndex, variables[1:])
        return Iteration(with_condition(following))

    first = with_condition(given)
    return looped(step, first, given, None, (), call.subgraphs.loop_limits, hidden=1).variables


CONVERTERS: Converters = {"IF": _if, "WHILE": _while}
