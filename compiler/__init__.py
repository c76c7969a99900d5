"""Tilewright compiles neural-network kernels ahead of time into a small C library."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from tilewright import caches  # noqa: F401 (it notes the time, before the compiler is loaded)
from tilewright.errors import Error

# The functions import what they need: TVM takes over a second, and only building needs it.
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from pathlib import Path

    from tilewright.api import bench, tune, verify
    from tilewright.frontends import Source
    from tilewright.options import Data, Frames, Ranges, Shapes
    from tilewright.runtime.emulated import Run
    from tilewright.runtime.library import Library

__all__ = ["Error", "bench", "build", "load", "operator", "tune", "verify"]


def __getattr__(name: str) -> Callable:
    if name not in __all__:
        raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
    from tilewright import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__


def build(
    source: Source,
    target: str = "host",
    host: str | None = None,
    out: str | Path | None = None,
    records: str | Path | None = None,
    cc: str | None = None,
    inputs: Shapes | None = None,
    precision: str | None = None,
    data: Data | None = None,
    *,
    os: str | None = None,
    ranges: Ranges | None = None,
    fixed: Mapping[str, object] | None = None,
    state: Mapping[str, str] | None = None,
    frames: Frames | None = None,
    weights: str | None = None,
) -> Library:
    """Builds a model, or a spec given as a path or as Python objects, and loads the result.

    `host` is the CPU that drives an OpenCL target. `out` defaults to generated/NAME, and `records`
    to the tuning records beside the source. `cc` is a C compiler to use in place of Zig's. `inputs`
    gives the shapes that a model leaves open. `precision` is the type to compute its floats in, and
    `data` holds typical inputs, which show the layers that need more. `ranges` bounds run-time
    sizes, `fixed` makes inputs constants, and `state` maps inputs to the outputs that replace them.
    `frames` gives image inputs a camera's format and size. `os` is the system to build for.
    `weights="file"` keeps the constants out of the library, in NAME.weights.
    """
    from tilewright.builds import Request
    from tilewright.measure.listener import Listener
    from tilewright.options import ModelOptions

    options = ModelOptions(inputs, precision, data, ranges, fixed, state, frames, weights)
    folder, _ = Request(source, target, host, out, records, cc, options, os=os).build(Listener())
    return load(folder)


def load(
    folder: str | Path,
    threads: int | Literal["auto"] = 1,
    cache: str | Path | None = None,
    weights: str | Path | None = None,
) -> Library:
    """Loads a built library. Kernels that run on this machine's CPU use up to `threads` threads.

    "auto" is one for each big core. `cache` is a folder for OpenCL binaries, which makes later
    loads quick. `weights` is a file to use in place of the folder's NAME.weights.
    """
    from tilewright.runtime.library import Library

    return Library(folder, threads, cache, _start_emulator, weights)


def _start_emulator(folder: Path) -> Run:
    from tilewright.measure.emulate import Emulator

    return Emulator(folder).run


def operator(
    function: Callable | None = None,
    /,
    *,
    name: str | None = None,
    reference: Callable | None = None,
    onnx: str | None = None,
    tflite: str | None = None,
) -> Callable:
    """Makes an operator of a function from TE tensors to one or more TE tensors.

    `name` is its `op`, by default the function's. `reference` computes the same with NumPy. `onnx`
    ("domain.Name") and `tflite` ("Name") are the custom nodes that it stands for.
    """
    from tilewright.ops.user import UserFunction

    def decorate(function: Callable) -> Callable:
        return UserFunction(function, name, reference, onnx, tflite)

    return decorate if function is None else decorate(function)
