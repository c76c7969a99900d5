"""Interprets an operator's TE definition with NumPy, so that no schedule or compiler is involved.

It knows only the expressions that schedules accept, and fails on a read outside a tensor and on a
signed overflow.
"""

from itertools import groupby, product

import numpy as np
from tvm import te, tirx

from tilewright.artifact.sizes import solved
from tilewright.ir.dim import in_te
from tilewright.ir.stages import table

_BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Min": np.minimum,
    "Max": np.maximum,
    "EQ": np.equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
    "NE": np.not_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "LShift": np.left_shift,
    "RShift": np.right_shift,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}


def _high_product(a, q, rounded):
    assert np.all(q >= 0)
    return (a.astype(np.int64) * q + int(rounded) * 2**30) >> 31


def _rounding_shift(x, n):
    assert np.all((n >= 0) & (n <= 31))
    return (x + (1 << n.astype(np.int64) >> 1)) >> n


_CALLS = {
    "fabs": np.abs,
    "sqrt": np.sqrt,
    "nearbyint": np.rint,
    "rounded": lambda x: x,
    "power_of_two": lambda x: np.exp2(x - np.float16(1551)) * (x > 1536),
    "seldom": np.where,
    "quick_quotient": np.divide,
    "quotient_to_round": np.divide,
    "exact_sum": np.add,
    "exact_difference": np.subtract,
    "exact_product": np.multiply,
    "short_product": lambda a, b: (a.astype(np.int32) * b + 2**14) >> 15,
    "high_product": _high_product,
    "rounding_shift": _rounding_shift,
}


class _Evaluator:
    """Evaluates expressions at every point of a grid of variables at once."""

    def __init__(self, arrays, variables, extents):
        self.arrays = arrays
        grid = np.indices([int(extent) for extent in extents], sparse=True)
        self.known = {
            v: axis.astype(str(v.ty.dtype)) for v, axis in zip(variables, grid, strict=True)
        }

    def __call__(self, e, used=True):
        if isinstance(e, int):
            return np.int32(e)
        if isinstance(e, tirx.IntImm | tirx.FloatImm):  # as keys, these ignore their types
            return np.asarray(e.value).astype(str(e.ty.dtype))
        if e not in self.known:
            with np.errstate(all="ignore"):
                self.known[e] = np.asarray(self._evaluate(e, used)).astype(str(e.ty.dtype))
        return self.known[e]

    def _evaluate(self, e, used):
        kind = type(e).__name__
        if kind == "Cast":
            return self(e.value)
        if kind == "Let":
            self.known[e.var] = self(e.value)
            return self(e.body)
        if kind == "Select":
            return np.where(self(e.condition), self(e.true_value), self(e.false_value))
        if kind in ("Not", "BitwiseNot"):
            return ~self(e.a)
        if kind != "Call":
            a, b = self(e.a), self(e.b)
            result = _BINARY[kind](a, b)
            if kind in ("Add", "Sub", "Mul") and a.dtype == np.int32:
                assert np.all(result == _BINARY[kind](a.astype(np.int64), b)), "int32 overflow"
            return result
        name, arguments = e.op.name.rpartition(".")[2], list(e.args)
        if name == "tensor_load":
            return self._load(arguments[0], arguments[1:], used)
        if name == "if_then_else":
            inside = self(arguments[0])
            return np.where(inside, self(arguments[1], inside), self(arguments[2]))
        if name == "reinterpret":
            return self(arguments[0]).view(str(e.ty.dtype))
        if name == "call_pure_extern":
            name = arguments.pop(0).value
        return _CALLS[name](*map(self, arguments))

    def _load(self, tensor, indices, used):
        array = _compute(self.arrays, tensor)
        positions = [self(index) for index in indices]
        for position, extent in zip(positions, array.shape, strict=True):
            assert not np.any(used & ((position < 0) | (position >= extent))), "read out of bounds"
        return array[tuple(np.where(used, position, 0) for position in positions)]


def _compute(arrays, tensor):
    if isinstance(tensor.op, te.PlaceholderOp):
        return arrays[tensor.op.name]
    if tensor.op not in arrays:
        arrays[tensor.op] = _compute_stage(arrays, tensor)
    return arrays[tensor.op]


def _compute_stage(arrays, tensor):
    (body,), axes = tensor.op.body, [*tensor.op.axis, *tensor.op.reduce_axis]
    own = [int(axis.dom.extent) for axis in tensor.op.axis]
    at_points = _Evaluator(arrays, [axis.var for axis in tensor.op.axis], own)
    extents = [max(at_points(axis.dom.extent).max(), 1) for axis in axes]  # data may give one
    evaluate = _Evaluator(arrays, [axis.var for axis in axes], extents)
    if not tensor.op.reduce_axis:
        return np.broadcast_to(evaluate(body), extents)
    terms = np.broadcast_to(evaluate(body.source[0]), extents)
    identity = terms.dtype.type(body.combiner.identity_element[0].value)
    for is_counted in body.condition, *(a.var < a.dom.extent for a in tensor.op.reduce_axis):
        terms = np.where(evaluate(is_counted), terms, identity)
    combine = _BINARY[type(body.combiner.result[0]).__name__]
    over = tuple(range(len(tensor.op.axis), len(axes)))
    with np.errstate(all="ignore"):
        return combine.reduce(terms, over, terms.dtype, initial=identity)


def _sizes(operator, arrays):
    pairs = zip(operator.inputs(), arrays, strict=True)
    return solved(pair for t, array in pairs for pair in zip(t.shape, array.shape, strict=True))


def _bind(operator, arrays, sizes):
    """The placeholders for these arguments, and the values of each."""
    named = {t.name: array for t, array in zip(operator.inputs(), arrays, strict=True)}
    tensors = {
        t.name: te.placeholder(t.resolve(sizes), t.dtype, t.name) for t in operator.tensors()
    }
    tables = operator.tables()
    return tensors | {name: table(name, values) for name, values in tables.items()}, named | tables


def unmet_requirements(operator, *arrays, sizes=None):
    sizes = sizes or _sizes(operator, arrays)
    tensors, values = _bind(operator, arrays, sizes)
    evaluate = _Evaluator(values, [], [])
    with in_te(sizes):
        return [n.message for n in operator.requirements(tensors) if not evaluate(n.condition)]


def _of(formula, variables, arrays):
    evaluate = _Evaluator({}, [], [])
    evaluate.known |= zip(variables, arrays, strict=True)
    return evaluate(formula)


def _selected(selection, evaluate, index, values):
    """The values that are taken, by rank."""
    formulas = selection.key(*index), *selection.features(*index)
    keys, *features = (np.broadcast_to(evaluate(e), values.shape) for e in formulas)
    taken, later = ([te.var("feature", str(f.dtype)) for f in features] for _ in range(2))
    result = np.full((*values.shape[:-1], selection.count), -1, values.dtype)
    for row in np.ndindex(values.shape[:-1]):
        left, chosen = np.argsort(~keys[row], stable=True), []
        left = left if selection.least is None else left[keys[row][left] >= selection.least]
        while selection.conflict and len(left) and len(chosen) < selection.count:
            chosen, left = [*chosen, left[0]], left[1:]
            arrays = [f[row][at] for at in (chosen[-1], left) for f in features]
            left = left[~_of(selection.conflict(taken, later), [*taken, *later], arrays)]
        chosen = [*chosen, *left][: selection.count]
        result[row][: len(chosen)] = values[row][chosen]
    return result


def run_definition(operator, *arrays, sizes=None):
    """The output, after checking that the stores write each of its elements once."""
    if parts := operator.parts():
        known = {t.name: array for t, array in zip(operator.inputs(), arrays, strict=True)}
        for part in parts:
            known[part.writes] = run_definition(part.operator, *map(known.get, part.reads))
        return known["output"]
    sizes = sizes or _sizes(operator, arrays)
    assert not unmet_requirements(operator, *arrays, sizes=sizes)
    with in_te(sizes):
        return _run(operator, *_bind(operator, arrays, sizes))


def _run_steps(stores, values, output):
    """A store is computed for all steps, and each direction keeps its own."""
    names = {s.variable.op.name: s.variable for s in stores if s.variable is not None}
    held = {n: np.zeros([int(size) for size in v.shape], str(v.dtype)) for n, v in names.items()}

    def run(store, done=None):
        result, kept = _compute(values | held, store.values), ...
        if store.reversals:
            kept = np.where(store.reversals, len(result) - 1 - done, done), range(result.shape[1])
        variables = [axis.var for axis in store.values.op.axis]
        places = map(_Evaluator({}, variables, result.shape), store.place(*variables))
        place = tuple(np.broadcast_to(index, result.shape)[kept] for index in places)
        (output if store.variable is None else held[store.variable.op.name])[place] = result[kept]

    for reversals, group in groupby(stores, lambda store: store.reversals):
        group = list(group)
        for done, store in product(range(int(group[0].values.shape[0]) if reversals else 1), group):
            run(store, done)
    return output


def _run(operator, tensors, values):
    output = np.zeros([int(extent) for extent in tensors["output"].shape], operator.output().dtype)
    writes = np.zeros(output.shape, int)
    stores = operator.define(tensors)
    if any(store.reversals for store in stores):
        return _run_steps(stores, values, output)
    for store in stores:
        result, index = _compute(values, store.values), [axis.var for axis in store.values.op.axis]
        assert result.dtype == output.dtype
        if store.selection:
            result = _selected(
                store.selection, _Evaluator(values, index, result.shape), index, result
            )
        evaluate = _Evaluator(values, index, result.shape)
        kept = np.broadcast_to(evaluate(store.where(*index)) if store.where else True, result.shape)
        place = [np.broadcast_to(evaluate(p), result.shape)[kept] for p in store.place(*index)]
        offsets = np.ravel_multi_index(place, output.shape)
        if store.update:
            operands = te.var("old", str(output.dtype)), te.var("new", str(output.dtype))
            formula = store.update(*operands)
            while len(offsets):  # each element's first update, and so on
                result, kept = result[kept], np.ones(len(offsets), bool)
                places, first = np.unique(offsets, return_index=True)
                output.flat[places] = _of(formula, operands, [output.flat[places], result[first]])
                kept[first] = False
                offsets = offsets[kept]
            continue
        output.flat[offsets] = result[kept]
        np.add.at(writes.ravel(), offsets, 1)
    assert np.all(writes == 1)
    return output
