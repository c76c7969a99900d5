"""Arm cores by the implementer and part in their Main ID Register, MIDR_EL1.

The numbers are those of Linux's `asm/cputype.h` and of LLVM's `Host.cpp`. Which cores have the dot
product, though an old kernel does not say so, is from pytorch/cpuinfo's `aarch64-isa.c`.
"""

from typing import NamedTuple

PART_MASK = 0xFF00FFF0
"""MIDR's bits 31 to 24 are the implementer, 23 to 20 the variant, and 15 to 4 the part."""


class CoreId(NamedTuple):
    cpu: str | None
    """The catalog's core that it is, or is made from."""
    is_little: bool = False
    dot_variant: int | None = None
    """The first variant that is known to have the dot product, and with it half arithmetic. Only
    for cores that shipped with kernels too old to report those."""
    lacks_half: bool = False
    """Only for a core that shipped beside others that have it, with a kernel that reports it."""


def _part(implementer: int, *parts: int) -> list[int]:
    return [implementer << 24 | part << 4 for part in parts]


_ARM, _HISILICON, _QUALCOMM, _SAMSUNG, _APPLE, _MICROSOFT = 0x41, 0x48, 0x51, 0x53, 0x61, 0x6D

CORE_IDS = {
    part: core
    for parts, core in (
        (
            _part(_ARM, 0xD03, 0xD04) + _part(_QUALCOMM, 0x801),
            CoreId("cortex-a53", True),
        ),  # and A35
        (_part(_ARM, 0xD05), CoreId("cortex-a55", True, dot_variant=1)),
        (_part(_QUALCOMM, 0x803), CoreId("cortex-a55", True)),
        (_part(_QUALCOMM, 0x805), CoreId("cortex-a55", True, dot_variant=0)),
        (_part(_ARM, 0xD46), CoreId("cortex-a510", True)),
        (_part(_ARM, 0xD80, 0xD88), CoreId("cortex-a520", True)),
        (_part(_ARM, 0xD07, 0xD08), CoreId("cortex-a72")),  # and A57
        (_part(_ARM, 0xD09) + _part(_QUALCOMM, 0x800), CoreId("cortex-a73")),
        (_part(_ARM, 0xD0A), CoreId("cortex-a75", dot_variant=2)),
        (_part(_QUALCOMM, 0x802), CoreId("cortex-a75")),
        (_part(_ARM, 0xD0B, 0xD0E), CoreId("cortex-a76", dot_variant=0)),
        (_part(_HISILICON, 0xD40) + _part(_QUALCOMM, 0x804), CoreId("cortex-a76", dot_variant=0)),
        (_part(_ARM, 0xD0D), CoreId("cortex-a77", dot_variant=0)),
        (_part(_ARM, 0xD41, 0xD42, 0xD4B), CoreId("cortex-a78")),
        (_part(_ARM, 0xD47), CoreId("cortex-a710")),
        (_part(_ARM, 0xD4D), CoreId("cortex-a715")),
        (_part(_ARM, 0xD81, 0xD89), CoreId("cortex-a720")),
        (_part(_ARM, 0xD87), CoreId("cortex-a725")),
        (_part(_ARM, 0xD44, 0xD4C), CoreId("cortex-x1")),
        (_part(_ARM, 0xD48), CoreId("cortex-x2")),
        (_part(_ARM, 0xD4E), CoreId("cortex-x3")),
        (_part(_ARM, 0xD82), CoreId("cortex-x4")),
        (_part(_ARM, 0xD85), CoreId("cortex-x925")),
        (_part(_ARM, 0xD8B), CoreId("c1-pro")),
        (_part(_ARM, 0xD90), CoreId("c1-premium")),
        (_part(_ARM, 0xD8C), CoreId("c1-ultra")),
        (_part(_ARM, 0xD0C), CoreId("neoverse-n1", dot_variant=0)),
        (_part(_ARM, 0xD49) + _part(_MICROSOFT, 0xD49), CoreId("neoverse-n2")),
        (_part(_ARM, 0xD8E), CoreId("neoverse-n3")),
        (_part(_ARM, 0xD40), CoreId("neoverse-v1")),
        (_part(_ARM, 0xD4F), CoreId("neoverse-v2")),
        (_part(_ARM, 0xD83, 0xD84), CoreId("neoverse-v3")),
        (_part(_QUALCOMM, 0x001), CoreId("oryon")),
        (_part(_SAMSUNG, 0x002), CoreId(None, lacks_half=True)),  # Exynos M3, in Exynos 9810
        (_part(_SAMSUNG, 0x003, 0x004), CoreId(None, dot_variant=0)),  # Exynos M4 and M5
        (_part(_APPLE, 0x022, 0x024, 0x028), CoreId("apple-m1", True)),
        (_part(_APPLE, 0x023, 0x025, 0x029), CoreId("apple-m1")),
        (_part(_APPLE, 0x032, 0x034, 0x038), CoreId("apple-m2", True)),
        (_part(_APPLE, 0x033, 0x035, 0x039), CoreId("apple-m2")),
        (_part(_APPLE, 0x048), CoreId("apple-m3", True)),
        (_part(_APPLE, 0x049), CoreId("apple-m3")),
    )
    for part in parts
}


def core_id(midr: int) -> CoreId:
    return CORE_IDS.get(midr & PART_MASK, CoreId(None))


def has_dot_product(midr: int) -> bool:
    first = core_id(midr).dot_variant
    return first is not None and midr >> 20 & 0xF >= first
