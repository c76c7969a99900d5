"""The generator for attention."""

from support.chance import accumulate_keys, between, flip, length, pick


def _attention(rng, dtype):
    batch, kv_heads = pick(rng, 1, 1, 2, "batch"), between(rng, 1, 3)
    heads = kv_heads * pick(rng, 1, 1, 2, 3, 5)
    m = pick(rng, 1, length(rng), between(rng, 41, 150), "m")
    n = pick(rng, m, length(rng), between(rng, 41, 300), "n")
    d = length(rng)
    keys = {"q": [batch, heads, m, d], "k": [batch, kv_heads, n, d]}
    keys |= {"v": [batch, kv_heads, n, pick(rng, d, length(rng))], **accumulate_keys(rng, dtype)}
    if flip(rng):
        keys["mask"] = [size if flip(rng, 0.7) else 1 for size in (batch, heads, m, n)]
        keys["mask_dtype"] = pick(rng, None, "bool", "float32")
    if keys.get("mask_dtype") == "bool" and flip(rng):
        keys["fill"] = pick(rng, -1.5, -1e9, -3.4e38)
    if flip(rng, 0.3):
        keys["scale"] = pick(rng, 1.0, rng.uniform(-0.4, 0.4))
    if flip(rng, 0.2):
        keys["softcap"] = rng.uniform(0.5, 5)
    keys |= {"causal": flip(rng, 0.4), "window": pick(rng, None, None, None, length(rng))}
    is_guarded = keys["causal"] or keys["window"]
    if is_guarded and flip(rng, 0.4):
        keys["offset"] = pick(rng, 0, between(rng, -3, 20))
    may_be_empty = is_guarded or keys.get("mask_dtype") == "bool"
    return keys | {"zero_rows": pick(rng, "empty", "undefined", *["none"] * (not may_be_empty))}


KEYS = {"attention": _attention}
