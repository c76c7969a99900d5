"""Predicts configs' speeds from the trials so far, with a Gaussian process from scikit-learn."""

import random
from collections.abc import Sequence

import numpy as np

from tilewright.graph import Config

Tried = tuple[Config, float | None]
"""A config and its seconds, or None if it failed."""

# Two configs' speeds correlate by exp(-distance). These are the distance's terms for one key.
_PER_DEVIATION = 0.15
_PER_DIFFERENCE = 0.1
_NOISE = 0.01
_LEAST_SPREAD = 0.1


def most_promising(
    candidates: Sequence[Config],
    default: Config,
    tried: Sequence[Tried],
    count: int,
    rng: random.Random,
) -> list[Config]:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF

    if len(candidates) <= count:
        return list(candidates)
    tried = tried or [(default, 1.0)]
    speeds = np.array([1 / seconds if seconds else 0 for _, seconds in tried])
    speeds /= speeds.max() or 1
    features = _features([*(config for config, _ in tried), *candidates])
    model = GaussianProcessRegressor(RBF(0.5**0.5), alpha=_NOISE, optimizer=None)
    model.fit(features[: len(tried)], speeds - speeds.mean())
    mean, covariance = model.predict(features[len(tried) :], return_cov=True)
    spread, chosen = max(speeds.std(), _LEAST_SPREAD), []
    for _ in range(count):
        promise = mean + spread * np.sqrt(covariance.diagonal().clip(0))
        promise[chosen] = -np.inf
        chosen.append(best := int(promise.argmax()))
        column = covariance[best]
        covariance = covariance - np.outer(column, column) / (column[best] + _NOISE)
    return [candidates[i] for i in chosen]


def _features(configs: Sequence[Config]) -> np.ndarray:
    columns = []
    for key in dict.fromkeys(key for config in configs for key in config):
        values = [config.get(key) for config in configs]
        columns += [
            (_PER_DIFFERENCE / 2) ** 0.5 * np.array([v == value for v in values])
            for value in dict.fromkeys(values)
        ]
        if any(type(value) is int for value in values):
            sizes = np.log2([max(v, 0.5) if type(v) is int else 0.5 for v in values])
            steps = np.unique(sizes := sizes / max(sizes.std(), 0.5))
            columns += [
                (_PER_DEVIATION * gap) ** 0.5 * (sizes > low)
                for low, gap in zip(steps, np.diff(steps), strict=False)
            ]
    return np.array(columns).T
