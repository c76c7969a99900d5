"""Seeded damage to files: to their bytes, or to one value in their JSON."""

import copy
import json

ODD_VALUES = (
    *(0, -1, 1, 2, 7, 65536, 2**31 - 1, 2**31, 2**63, 10**400, 0.5, 1e308, float("nan")),
    *(True, None, "", "n", "same", "../x", "\0", "\ud800"),
    *([], [[]], [0], [1] * 7, [65536, 65536], [{}], {}, {"op": "fused"}),
)


def damaged_bytes(rng, data):
    """Cut short, or with one bit changed."""
    at = rng.randrange(len(data))
    flipped = bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
    return data[:at] + rng.choice([b"", flipped])


def damaged_value(rng, document):
    """A copy in which one value, at any depth, is odd or missing."""
    document = copy.deepcopy(document)
    container, key = rng.choice(list(_places(document)))
    container[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    if rng.random() < 0.1:
        del container[key]
    return document


def damaged_json(rng, data):
    if rng.random() < 0.3:
        return damaged_bytes(rng, data)
    return json.dumps(damaged_value(rng, json.loads(data))).encode()


def _places(container):
    for key in container if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from _places(container[key])
