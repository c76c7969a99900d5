"""ACL's three forms of GEMM and their keys, which mean the same on every target."""

from tilewright.ops.base.packing import Packing
from tilewright.schedules.analysis import Int
from tilewright.schedules.schedule import SWITCH, Knobs, Settings

VARIANTS = ("native", "reshaped_rhs", "reshaped")

LHS_LAYOUT: Settings = {"v0": 1, "interleave_lhs": False, "transpose_lhs": False}
RHS_LAYOUT: Settings = {"h0": 1, "interleave_rhs": False, "transpose_rhs": False}

LAYOUT_KNOBS: Knobs = {
    "v0": (1, 2, 3, 4, 8, 16),
    "h0": (1, 2, 3, 4, 8, 16, 32, 64, 128),
    "interleave_lhs": SWITCH,
    "interleave_rhs": SWITCH,
    "transpose_lhs": SWITCH,
    "transpose_rhs": SWITCH,
}


def lhs_packing(config: Settings, k: Int) -> Packing | None:
    if config["variant"] != "reshaped":
        return None
    keys = "m0", "k0", "v0", "interleave_lhs", "transpose_lhs"
    return Packing.lhs(k, *(config[key] for key in keys))


def rhs_packing(config: Settings, k: Int) -> Packing | None:
    if config["variant"] == "native":
        return None
    keys = "n0", "k0", "h0", "interleave_rhs", "transpose_rhs"
    return Packing.rhs(k, *(config[key] for key in keys))


def canonical_layout(config: Settings) -> Settings:
    """Resets the keys of an operand that is not packed, and interleaving within a group of one."""
    config = config | (LHS_LAYOUT if config["variant"] != "reshaped" else {})
    config = config | (RHS_LAYOUT if config["variant"] == "native" else {})
    return config | {
        "interleave_lhs": config["interleave_lhs"] and config["v0"] > 1,
        "interleave_rhs": config["interleave_rhs"] and config["h0"] > 1,
    }
