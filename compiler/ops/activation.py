"""Activations, which are fused into the kernel that produces their input."""

from typing import Annotated, Literal

import numpy as np
from tvm import ir, te

from tilewright.ops.fields import AnyCase

Activation = Annotated[Literal["none", "relu", "relu6"], AnyCase]


def activate(activation: str, x: ir.Expr) -> ir.Expr:
    if activation == "none":
        return x
    positive = te.max(x, 0.0)
    return positive if activation == "relu" else te.min(positive, 6.0)


def activate_reference(activation: str, x: np.ndarray) -> np.ndarray:
    low, high = {"none": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}[activation]
    return np.clip(x, low, high)
