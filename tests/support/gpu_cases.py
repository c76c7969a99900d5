"""Pinned OpenCL configs that between them take every path, and a way to check them."""

from functools import partial

from support import cases

from tilewright.targets import resolve_target

TARGET = resolve_target("opencl:nvidia")

_TILE = {"m0": 4, "n0": 4, "k0": 4, "group_m": 2, "group_n": 2, "slices": 1, "split_k": 1}
_RHS = {"h0": 2, "interleave_rhs": True, "transpose_rhs": True}
_LHS = {"v0": 3, "interleave_lhs": True, "transpose_lhs": True, "transpose_rhs": False}
_SPLIT = {"k0": 2, "slices": 2, "split_k": 2}

# In each, a work-group has 8 by 8 outputs, and the depth goes 4 or 8 at a time.
PRODUCTS = {
    "native": {"schedule": "registers", "variant": "native", **_TILE},
    "reshaped_rhs": {"schedule": "registers", "variant": "reshaped_rhs", **_TILE, **_RHS},
    "reshaped": {"schedule": "registers", "variant": "reshaped", **_TILE, **_LHS, **_SPLIT},
    "local": {"schedule": "local", **_TILE, "buffers": 2},
    "local_split": {"schedule": "local", **_TILE, **_SPLIT, "buffers": 1},
}
STENCIL = {"schedule": "stencil", "tile_y": 2, "tile_x": 4, "lanes": 4, "group": 8}
REDUCTION = {"schedule": "reduction", "outputs": 2, "slices": 4, "split_k": 1}
WINOGRAD = {"schedule": "winograd", "m0": 4, "n0": 4, "k0": 4, "group_m": 2, "group_n": 2}
MOVEMENT = {"schedule": "movement", "lanes": 4, "group": 8}


case = partial(cases.case, TARGET)
assert_all_right = partial(cases.assert_all_right, target=TARGET)
