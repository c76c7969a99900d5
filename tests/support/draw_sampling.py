"""Generators for the operators that read between pixels, and for the Fourier transform."""

from typing import get_args

from support.chance import batch_size, between, flip, image_keys, length, pick

from tilewright.ops.base.resampling import Coordinates
from tilewright.ops.fft import radices


def _grid_sample(rng, dtype):
    batch, rank = batch_size(rng), pick(rng, 2, 2, 3)
    keys = {"input": [batch, *between(rng, 1, 9, rank), pick(rng, 1, length(rng))]}
    keys["grid"] = [batch, *between(rng, 1, 4, between(rng, 0, 2)), length(rng), rank]
    keys["mode"] = pick(rng, "linear", "nearest", *["cubic"] * (rank == 2))
    keys["outside"] = pick(rng, "zeros", "border", "reflection")
    return keys | {"coordinates": pick(rng, "half_pixel", "align_corners", "pixels")}


def _roi_align(rng, dtype):
    keys = image_keys(rng, between(rng, 1, 3), *between(rng, 1, 20, 2), length(rng))
    keys |= {"regions": pick(rng, "boxes", between(rng, 1, 9)), "size": between(rng, 1, 4, 2)}
    keys |= {"scale": pick(rng, 1.0, 0.25, 0.3), "samples": pick(rng, 0, 0, 1, 2, 3)}
    return keys | {"kind": pick(rng, "average", "average", "max"), "aligned": flip(rng)}


def _resample(rng, dtype):
    shape = [*between(rng, 1, 5, between(rng, 0, 2)), length(rng), *[length(rng)] * flip(rng)]
    axis = between(rng, -len(shape), len(shape) - 1)
    keys = {"input": shape, "axis": axis, "size": length(rng), "cubic_a": pick(rng, -0.75, -0.5)}
    keys |= {"mode": pick(rng, "cubic", "linear", "area"), "antialias": flip(rng)}
    keys |= {"coordinates": pick(rng, *get_args(Coordinates)), "exclude_outside": flip(rng)}
    if flip(rng, 0.2):
        keys["scale"] = (keys["size"] + 0.5) / shape[axis]
    return keys | ({"crop": rng.uniform(-0.2, 1.2, 2).tolist()} if flip(rng, 0.2) else {})


def _fft(rng, dtype):
    outer, inner = between(rng, 1, 9, between(rng, 0, 1)), [length(rng)] * flip(rng, 0.3)
    size = pick(rng, 1, 2, 3, 5, 7, 8, 12, 20, 35, 64)
    keys = {"input": [*outer, size, *inner, pick(rng, 1, 2)], "axis": len(outer)}
    step = pick(rng, None, between(rng, 0, len(radices(size)) - 1))
    return keys | {"inverse": flip(rng), "step": step}


KEYS = {"grid_sample": _grid_sample, "roi_align": _roi_align, "resample": _resample, "fft": _fft}
