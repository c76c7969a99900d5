"""Generators for the operators that have no inputs."""

from support.chance import between, length, pick


def _range(rng, dtype):
    return {"count": length(rng), "start": between(rng, -9, 9), "step": pick(rng, 1, 1, 3, -2)}


def _sizes(rng, dtype):
    return {"values": [between(rng, -300, 300) for _ in range(between(rng, 1, 9))]}


KEYS = {"range": _range, "sizes": _sizes}
