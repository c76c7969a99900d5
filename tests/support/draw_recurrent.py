"""The generators for recurrent layers."""

from support.chance import accumulate_keys, between, flip, length, pick, qparams


def _shared(rng):
    return {
        "steps": pick(rng, 1, between(rng, 2, 4), "steps"),
        "batch": pick(rng, 1, 1, between(rng, 2, 13), "batch"),
        "hidden": pick(rng, length(rng), length(rng), 16, 64),
        "direction": pick(rng, "forward", "reverse", "bidirectional"),
        "lengths": flip(rng, 0.3),
    }


def _floats(rng, dtype, *usual):
    keys = _shared(rng) | accumulate_keys(rng, dtype)
    if flip(rng, 0.4):
        others = {
            "sigmoid": ["hard_sigmoid"],
            "tanh": ["hard_sigmoid", "relu", "relu6", "none", "sigmoid"],
        }
        keys["activations"] = [pick(rng, name, *others[name]) for name in usual]
    if "hard_sigmoid" in keys.get("activations", ()) and flip(rng):
        keys["hard_sigmoid"] = [1 / 6, 0.5]
    return keys | {"clip": pick(rng, None, None, rng.uniform(0.5, 2))}


def _cell(rng):
    clip = pick(rng, None, None, rng.uniform(0.3, 2))
    return {"coupled": flip(rng, 0.3), "peepholes": flip(rng, 0.3), "cell_clip": clip}


def _quantized_lstm(rng, dtype):
    keys = _shared(rng) | _cell(rng) | {"cell_bits": between(rng, 0, 6)}
    gates = 4 - keys["coupled"]
    state = qparams(rng, dtype, rng.uniform(0.005, 0.009), 10)
    return keys | {
        "quant": {"input": state},
        "input_factors": (2 ** rng.uniform(-6, 3, gates)).tolist(),
        "state_factors": (2 ** rng.uniform(-3, 1, gates) / keys["hidden"] ** 0.5).tolist(),
        "peephole_factors": (2 ** rng.uniform(-8, -4, (gates - 1) * keys["peepholes"])).tolist(),
    }


KEYS = {
    "quantized_lstm": _quantized_lstm,
    "rnn": lambda rng, dtype: _floats(rng, dtype, "tanh"),
    "gru": lambda rng, dtype: _floats(rng, dtype, "sigmoid", "tanh") | {"reset_after": flip(rng)},
    "lstm": lambda rng, dtype: _floats(rng, dtype, "sigmoid", "tanh", "tanh") | _cell(rng),
}
