"""TFLite models that have recurrent layers, variables, branches and loops."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from support.chance import between, flip, pick
from support.tflite_models import Builder, quantization

TANH, RELU = schema.ActivationFunctionType.TANH, schema.ActivationFunctionType.RELU


def like(rng, array):
    if array.dtype.kind == "f":
        return rng.uniform(-1, 1, array.shape).astype(array.dtype)
    low, high = (0, 2) if array.dtype == bool else (-128, 128)
    return rng.integers(low, high, array.shape).astype(array.dtype)


class Recurrent(Builder):
    def __init__(self, seed):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.steps, self.batch, self.features, self.hidden = between(self.rng, 1, 9, 4)

    def floats(self, *shape):
        return self.constant(self.rng.uniform(-0.7, 0.7, shape).astype(np.float32))

    def variable(self, size, dtype="float32", qparams=None):
        return self.tensor(dtype, qparams, shape=[self.batch, size], isVariable=True)

    def sequence(self, kind, dtype="float32", qparams=None):
        """And the options that go with its layout."""
        if "SEQUENCE" not in kind:
            return self.input(np.zeros((self.batch, self.features), dtype), qparams), {}
        is_time_major = flip(self.rng)
        shape = (self.steps, self.batch)[:: 1 if is_time_major else -1]
        x = self.input(np.zeros((*shape, self.features), dtype), qparams)
        return x, {"timeMajor": is_time_major}

    def lstm_weights(self, matrix, peephole, bias, width):
        """With or without an input gate and peepholes."""
        is_coupled, has_peepholes = flip(self.rng, 0.3), flip(self.rng, 0.3)

        def gates(make, count, *shape):
            return [None if is_coupled and not i else make(*shape) for i in range(count)]

        weights = gates(matrix, 4, self.hidden, self.features) + gates(
            matrix, 4, self.hidden, width
        )
        weights += gates(peephole, 3, self.hidden) if has_peepholes else [None] * 3
        return weights + gates(bias, 4, self.hidden)


def float_lstm(seed, kind):
    b, is_bidirectional = Recurrent(seed), kind.startswith("BI")
    x, options = b.sequence(kind)
    inputs, states, rng = [x], [], b.rng
    width = pick(rng, b.hidden, b.hidden, b.hidden + 2)
    for _ in range(1 + is_bidirectional):
        inputs += b.lstm_weights(b.floats, b.floats, b.floats, width)
        projection = b.floats(width, b.hidden), pick(rng, None, b.floats(width))
        inputs += projection if width != b.hidden else [None] * 2
        states += b.variable(width), b.variable(b.hidden)
    norms = [gate and b.floats(b.hidden) for gate in inputs[1:5]] if flip(rng, 0.3) else [None] * 4
    options |= {"cellClip": pick(rng, 0.0, 0.5), "projClip": pick(rng, 0.0, 0.25)}
    options |= {"fusedActivationFunction": pick(rng, TANH, TANH, RELU)}
    if is_bidirectional:  # LiteRT misplaces the states of a batch-major batch whose outputs merge
        options["mergeOutputs"] = flip(rng) and (options["timeMajor"] or b.batch == 1)
    table = kind.title().replace("_", "").replace("Lstm", "LSTM")
    count = 1 if options.get("mergeOutputs", True) else 2
    others = [None] * 9 if is_bidirectional else norms
    b.node(kind, *inputs, *states, *others, options=table, count=count, **options)
    return b


def integer_lstm(seed, kind="UNIDIRECTIONAL_SEQUENCE_LSTM"):
    b = Recurrent(seed)
    rng, zero_point = b.rng, between(b.rng, -9, 9)
    x, options = b.sequence(kind, "int8", quantization(0.02, between(rng, -128, 127)))

    def integers(dtype, most, scale):
        return lambda *shape: b.constant(
            rng.integers(-most, most + 1, shape).astype(dtype),
            quantization(scale * rng.uniform(0.5, 2)),
        )

    makers = integers("int8", 127, 0.01), integers("int16", 32767, 2e-5), integers("int32", 9000, 1)
    hidden, cell = quantization(0.0077, zero_point), quantization(2.0 ** between(rng, -15, -9))
    states = b.variable(b.hidden, "int8", hidden), b.variable(b.hidden, "int16", cell)
    inputs = x, *b.lstm_weights(*makers, b.hidden), None, None, *states, *[None] * 4
    options |= {"cellClip": pick(rng, 0.0, 0.75, 10.0), "fusedActivationFunction": TANH}
    table = kind.title().replace("_", "").replace("Lstm", "LSTM")
    b.node(kind, *inputs, options=table, qparams=hidden, **options)
    b.graph.operators[-1].intermediates = [b.tensor("int8", hidden).index for _ in range(5)]
    return b


def dynamic_lstm(seed, kind):
    b = Recurrent(seed)
    x, options = b.sequence(kind)

    def steps(*shape):
        return b.constant(b.rng.integers(-127, 128, shape, np.int8), quantization(0.005))

    states = b.variable(b.hidden), b.variable(b.hidden)
    inputs = x, *b.lstm_weights(steps, steps, b.floats, b.hidden), None, None, *states
    options |= {"fusedActivationFunction": TANH, "asymmetricQuantizeInputs": flip(b.rng)}
    b.node(kind, *inputs, options="UnidirectionalSequenceLSTM", **options)
    return b


def rnn(seed, kind):
    b, is_bidirectional = Recurrent(seed), kind.startswith("BI")
    x, options = b.sequence(kind)
    inputs = [x]
    for _ in range(1 + is_bidirectional):
        inputs += b.floats(b.hidden, b.features), b.floats(b.hidden, b.hidden), b.floats(b.hidden)
        inputs.append(b.variable(b.hidden))
    table = kind.title().replace("_", "").replace("Rnn", "RNN").removeprefix("Unidirectional")
    options |= {"fusedActivationFunction": pick(b.rng, TANH, RELU)}
    others = [None] * 3 * is_bidirectional
    b.node(kind, *inputs, *others, options=table, count=1 + is_bidirectional, **options)
    return b


FORMS = "", "UNIDIRECTIONAL_SEQUENCE_", "BIDIRECTIONAL_SEQUENCE_"
LAYERS = [(float_lstm, f"{form}LSTM") for form in FORMS] + [(rnn, f"{form}RNN") for form in FORMS]
LAYERS += [(integer_lstm, f"{form}LSTM") for form in FORMS[:2]]
LAYERS += [(dynamic_lstm, "UNIDIRECTIONAL_SEQUENCE_LSTM")]


def ring_buffer(may_reset=False):
    """As streaming keyword spotters keep their last frames."""
    b = Builder()

    def handle():
        result = b.tensor("resource", shape=[])
        b.node("VAR_HANDLE", to="resource", options="VarHandle", sharedName="frames")
        b.graph.operators[-1].outputs = [result.index]
        return result

    def without_outputs(kind, *inputs, **options):
        b.node(kind, *inputs, to="float32", **options)
        b.graph.operators[-1].outputs = []
        return []

    first = np.arange(6, dtype=np.float32).reshape(3, 2)
    start = b.subgraph(lambda: without_outputs("ASSIGN_VARIABLE", handle(), first))
    without_outputs("CALL_ONCE", options="CallOnce", initSubgraphIndex=start)
    old = b.node("READ_VARIABLE", frames := handle(), to="float32")
    b.graph.tensors[old.index].shape = first.shape
    window = b.node("CONCATENATION", old, b.input(first[:1]), options="Concatenation")
    without_outputs("ASSIGN_VARIABLE", frames, b.node("SLICE", window, [1, 0], [3, 2]))
    if may_reset:
        keys = {"thenSubgraphIndex": start, "elseSubgraphIndex": b.subgraph(list)}
        without_outputs("IF", b.input(np.array([True])), options="If", **keys)
    b.node("TANH", window)
    return b


def control_flow():
    """A loop that counts to 3 and carries weights, one that data ends, and a branch."""
    b, zero, rng = Builder(), np.zeros((), np.int32), np.random.default_rng(0)
    x, weights = np.zeros((2, 4), np.float32), like(rng, np.zeros((4, 4), np.float32))

    def layer(i, y, w):
        y = b.node("TANH", b.node("FULLY_CONNECTED", y, w, None, options="FullyConnected"))
        return b.node("ADD", i, 1, options="Add"), y, w

    def loop(condition, body, likes, *inputs):
        numbers = [b.subgraph(make, *likes) for make in (condition, body)]
        keys = {"condSubgraphIndex": numbers[0], "bodySubgraphIndex": numbers[1]}
        results = b.node("WHILE", *inputs, options="While", count=len(inputs), to="float32", **keys)
        for result, array in zip(results, likes, strict=True):
            b.graph.tensors[result.index].type = getattr(
                schema.TensorType, array.dtype.name.upper()
            )
        return results

    def is_small(y):
        peak = b.node("REDUCE_MAX", b.node("ABS", y), [0, 1], options="Reducer")
        return [b.node("LESS", peak, np.float32(50), to="bool")]

    def is_early(i, *_):
        return [b.node("LESS", i, 3, to="bool")]

    _, y, _ = loop(is_early, layer, (zero, x, weights), zero, b.input(x), weights)
    (y,) = loop(is_small, lambda y: [b.node("ADD", y, y, options="Add")], [x], y)
    first, second = (b.subgraph(lambda y, k=kind: [b.node(k, y)], x) for kind in ("NEG", "ABS"))
    keys = {"thenSubgraphIndex": first, "elseSubgraphIndex": second}
    result = b.node("IF", b.input(np.array([True])), y, options="If", to="float32", **keys)
    b.graph.outputs = [result.index]
    return b
