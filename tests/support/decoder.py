"""A small decoder with the inputs and outputs that ONNX Runtime's model builder gives one."""

import numpy as np
import onnx
from onnx import TensorProto, helper
from support.onnx_models import MICROSOFT, Builder, by_runtime

VOCABULARY, HEAD, WIDTH = 50, 64, 128
CACHES = ["past_key_values.0.key", "past_key_values.0.value"]
OPTIONS = {
    "ranges": {
        "sequence_length": (1, 8),
        "past_sequence_length": (0, 40),
        "total_sequence_length": "past_sequence_length + sequence_length",
        "kv_cache_dim": (HEAD, HEAD),
    },
    "state": {"past_key_values.*": "present.*"},
}


def save_decoder(path):
    b = Builder()
    x = b.Gather(b.floats(VOCABULARY, WIDTH), "input_ids")
    last = b.Cast(b.Sub(b.ReduceSum("attention_mask", [1], keepdims=0), [1]), to=TensorProto.INT32)
    total = b.Cast(b.Gather(b.Shape("attention_mask"), 1), to=TensorProto.INT32)
    angles = np.outer(np.arange(1100), 100 ** -np.linspace(0, 1, HEAD // 2)).astype("f")
    qkv = b.MatMul(x, b.floats(WIDTH, WIDTH + 2 * HEAD) / 4), None, None
    keys = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "domain": MICROSOFT}
    tables = np.cos(angles), np.sin(angles)
    mixed, *_ = b.GroupQueryAttention(*qkv, *CACHES, last, total, *tables, outputs=3, **keys)
    present = b.nodes[-1].output[1:] = "present.0.key", "present.0.value"
    b.MatMul(b.Add(b.Mul(x, 2.0), mixed), b.floats(WIDTH, VOCABULARY))
    b.nodes[-1].output[0] = "logits"
    model = b.model("logits", *present)
    lengths = {"input_ids": "sequence_length", "attention_mask": "total_sequence_length"}
    cache = ["batch_size", 1, "past_sequence_length", "kv_cache_dim"]
    model.graph.input.extend(
        [
            helper.make_tensor_value_info(n, TensorProto.INT64, ["batch_size", size])
            for n, size in lengths.items()
        ]
        + [helper.make_tensor_value_info(name, TensorProto.FLOAT, cache) for name in CACHES]
    )
    onnx.save(model, path)
    return model


def continued(model, prompt, count):
    """Greedily, by ONNX Runtime, with no cache."""
    ids, empty = list(prompt), dict.fromkeys(CACHES, np.zeros((1, 1, 0, HEAD), "f"))
    for _ in range(count):
        feeds = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), int)}
        ids.append(int(by_runtime(model, feeds | empty)[0][0, -1].argmax()))
    return ids[len(prompt) :]
