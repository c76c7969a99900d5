"""The operators that ONNX Runtime's optimizer and model builder write, against its own kernels."""

import numpy as np
import pytest
from support.onnx_models import MICROSOFT, Builder, assert_same, by_runtime, evaluated, read

import tilewright
from tilewright.errors import Error
from tilewright.frontends.onnx import attention, fusions
from tilewright.passes import optimise

LOWEST = float(np.finfo(np.float32).min)


class Maker(Builder):
    def x(self, *shape):
        return self.input(2 * self.floats(*shape))

    def ints(self, values, dtype=np.int32):
        return self.input(np.array(values, dtype))

    def tables(self, pairs):
        angles = 3 * self.floats(20, pairs)
        return np.cos(angles), np.sin(angles)

    def op(self, name, *inputs, outputs=1, **attributes):
        results = self.node(name, *inputs, outputs=outputs, domain=MICROSOFT, **attributes)
        return [results] if outputs == 1 else results

    def grouped(self, *more, new=3, past=4, batch=1, packed=False, lengths=None, **attributes):
        """4 heads of 16, which share 2."""
        widths = [128] if packed else [64, 32, 32]
        qkv = [*(self.x(batch, new, width) for width in widths), None, None][:3]
        cache = [self.x(batch, 2, past, 16) if past else None for _ in "kv"]
        sizes = self.ints(lengths or [past + new - 1] * batch), self.ints(past + new)
        attributes |= {"num_heads": 4, "kv_num_heads": 2}
        return self.op("GroupQueryAttention", *qkv, *cache, *sizes, *more, outputs=3, **attributes)

    def projected(self, *more, outputs=1, width=24, **attributes):
        inputs = self.x(2, 5, 6), self.floats(6, width), self.floats(width)
        return self.op("Attention", *inputs, *more, outputs=outputs, num_heads=2, **attributes)

    def multi_head(self, *more, keys=5, outputs=1, **attributes):
        qkv = self.x(2, 5, 8), self.x(2, keys, 8), self.x(2, keys, 8)
        return self.op(
            "MultiHeadAttention", *qkv, *more, outputs=outputs, num_heads=2, **attributes
        )

    def skip(self, name, *more):
        inputs = self.x(2, 3, 8), self.x(2, 3, 8), self.floats(8)
        results = self.op(name, *inputs, *more, outputs=4, epsilon=0.01)
        self.nodes[-1].output[1:3] = "", ""
        return results[::3]

    def embedded(self, *more, has_segments=True):
        ids = self.ints([[3, 0, 8, 1], [2, 2, 7, 0]])
        segments = self.ints([[0, 0, 1, 1]] * 2) if has_segments else None
        tables = self.floats(9, 8), self.floats(6, 8), self.floats(2, 8) if segments else None
        inputs = ids, segments, *tables, *self.floats(2, 8), *more
        return self.op("EmbedLayerNormalization", *inputs, outputs=3)


PADDING = [[1, 1, 1, 0, 0], [0, 0, 0, 0, 0]]
CASES = {
    "Attention": lambda b: b.projected(),
    "Attention flags": lambda b: b.projected(b.ints(PADDING), mask_filter_value=LOWEST),
    "Attention rows": lambda b: b.projected(b.ints(b.floats(2, 5, 5) > -0.7), scale=0.3),
    "Attention ends": lambda b: b.projected(b.ints([3, 0]), mask_filter_value=LOWEST),
    "Attention starts": lambda b: b.projected(b.ints([4, 5, 0, 2]), None, b.x(1, 2, 5, 5)),
    "Attention widths": lambda b: b.projected(width=20, qkv_hidden_sizes=[8, 8, 4]),
    "Attention past": lambda b: b.projected(None, b.x(2, 2, 2, 3, 4), outputs=2, unidirectional=1),
    "Attention padded causal": lambda b: b.projected(
        b.ints([[0, 0, 1, 1, 1], [1] * 5]), unidirectional=1, mask_filter_value=LOWEST
    ),
    "Attention softly padded causal": lambda b: b.projected(
        b.ints([[0, 0, 1, 1, 1], [1] * 5]), unidirectional=1, mask_filter_value=-3.0
    ),
    "BiasGelu": lambda b: b.op("BiasGelu", b.x(2, 3, 8), b.floats(8)),
    "EmbedLayerNormalization": lambda b: b.embedded(b.ints([[1, 1, 0, 0], [1, 0, 1, 1]])),
    "EmbedLayerNormalization positions": lambda b: b.embedded(
        None, b.ints([[5, 0, 2, 2]]), has_segments=False
    ),
    "FastGelu": lambda b: b.op("FastGelu", b.x(2, 3, 8), b.floats(8)),
    "FusedGemm": lambda b: b.op(
        "FusedGemm", b.x(3, 4), b.floats(5, 4), b.floats(5), activation="Tanh", transB=1
    ),
    "FusedGemm leaky": lambda b: b.op(
        "FusedGemm", b.x(3, 4), b.floats(4, 5), activation="LeakyRelu", activation_alpha=0.3
    ),
    "FusedMatMul": lambda b: b.op("FusedMatMul", b.x(2, 3, 4), b.x(2, 5, 4), alpha=0.5, transB=1),
    "FusedMatMul batch": lambda b: b.op(
        "FusedMatMul", b.x(4, 2, 3, 5), b.x(4, 2, 3, 6), transA=1, transBatchA=1, transBatchB=1
    ),
    "Gelu": lambda b: b.op("Gelu", b.x(2, 8)),
    "GroupQueryAttention": lambda b: b.grouped(),
    "GroupQueryAttention prompt": lambda b: b.grouped(*b.tables(8), past=0, batch=2, do_rotary=1),
    "GroupQueryAttention step": lambda b: b.grouped(
        *b.tables(8), new=1, batch=2, packed=True, do_rotary=1, scale=0.2
    ),
    "GroupQueryAttention interleaved": lambda b: b.grouped(
        *b.tables(8), do_rotary=1, rotary_interleaved=1, softcap=1.5
    ),
    "GroupQueryAttention window": lambda b: b.grouped(local_window_size=3),
    "GroupQueryAttention positions": lambda b: b.grouped(
        *b.tables(8), b.ints([[9, 2, 5]], np.int64), b.x(1, 1, 3, 7), do_rotary=1
    ),
    "GroupQueryAttention first positions": lambda b: b.grouped(
        *b.tables(8), b.ints([[9, 2, 5], [1, 1, 3]], np.int64), past=0, batch=2, do_rotary=1
    ),
    "MultiHeadAttention": lambda b: b.multi_head(b.floats(24), keys=7),
    "MultiHeadAttention masked": lambda b: b.multi_head(
        None, b.ints(PADDING), b.x(2, 2, 5, 5), mask_filter_value=LOWEST
    ),
    "MultiHeadAttention past": lambda b: b.multi_head(
        b.floats(24), None, None, b.x(2, 2, 3, 4), b.x(2, 2, 3, 4), outputs=3, unidirectional=1
    ),
    "MultiHeadAttention cached": lambda b: b.op(
        "MultiHeadAttention",
        b.x(2, 1, 8),
        *(b.x(2, 2, 7, 4) for _ in "kv"),
        b.floats(24),
        num_heads=2,
    ),
    "QuickGelu": lambda b: b.op("QuickGelu", b.x(2, 8)),
    "RotaryEmbedding": lambda b: b.op(
        "RotaryEmbedding", b.x(2, 3, 16), b.ints([4], np.int64), *b.tables(4)
    ),
    "RotaryEmbedding part": lambda b: b.op(
        "RotaryEmbedding",
        *(b.x(2, 2, 3, 8), b.ints([[4, 0, 19], [1, 2, 3]], np.int64), *b.tables(2)),
        **{"rotary_embedding_dim": 4, "num_heads": 2, "interleaved": 1},
    ),
    "SimplifiedLayerNormalization": lambda b: [
        b.SimplifiedLayerNormalization(b.x(2, 3, 8), b.floats(3, 8), axis=1)
    ],
    "SkipLayerNormalization": lambda b: b.skip("SkipLayerNormalization", *b.floats(2, 8)),
    "SkipSimplifiedLayerNormalization": lambda b: b.skip("SkipSimplifiedLayerNormalization"),
}


def test_every_operator_has_a_case():
    assert {name.split()[0] for name in CASES} > {*attention.MICROSOFT, *fusions.MICROSOFT}


@pytest.mark.parametrize("name", CASES)
def test_results_are_the_runtimes(name, tmp_path):
    model = (b := Maker()).model(*CASES[name](b))
    assert_same(evaluated(optimise(read(model, tmp_path)), b.feeds), by_runtime(model, b.feeds))


@pytest.mark.parametrize("target", ["host", pytest.param("opencl", marks=pytest.mark.slow)])
def test_kernels_read_their_views(target, tmp_path):
    """A rotation steps backwards, and attention's operands are parts of one tensor."""
    b = Maker()
    model = b.model(*CASES["GroupQueryAttention step"](b), *CASES["RotaryEmbedding part"](b))
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    run = tilewright.build(path, target, out=tmp_path / "out")["run"]
    assert_same(run(*b.feeds.values()), by_runtime(model, b.feeds))


def test_a_padded_sequence_fails_a_check(tmp_path):
    b = Maker()
    graph = optimise(read(b.model(*b.grouped(new=1, batch=2, lengths=[4, 2])), tmp_path))
    known = graph.evaluate(*b.feeds.values())
    (message,) = (message for failed, message in graph.checks.items() if known[failed])
    assert "a sequence is padded" in message


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda b: b.op("Gelu", b.x(3), colour=1), "attribute colour"),
        (lambda b: b.op("QuickGelu", b.x(3), alpha="big"), "alpha has the wrong type"),
        (lambda b: b.op("Attention", b.x(1, 2, 3), b.floats(3, 9)), "num_heads is missing"),
        (lambda b: b.op("FusedMatMul", b.x(3, 3)), "input b is missing"),
        (lambda b: b.grouped(*[None] * 4, b.floats(4)), "input 12"),
        (lambda b: b.grouped(smooth_softmax=1), "smooth_softmax = 1"),
        (lambda b: b.grouped(*b.tables(8), past=19, do_rotary=1), "22 must be at most 20"),
        (lambda b: b.multi_head(keys=7, unidirectional=1), "7 must equal 5"),
        (lambda b: b.projected(width=21), "a multiple of 2 heads"),
        (lambda b: b.projected(b.ints([1] * 8)), r"its mask has shape \[8\]"),
    ],
)
def test_refusals(case, message, tmp_path):
    with pytest.raises(Error, match=message):
        read((b := Maker()).model(*case(b)), tmp_path)
