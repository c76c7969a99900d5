"""Decides everything that the templates say about a model."""

from collections.abc import Sequence

from tilewright.artifact.abi import FIRST_FAULT
from tilewright.artifact.images import ImageShape
from tilewright.artifact.weights import MAGIC, VERSION, weights_header
from tilewright.emit.constants import joined_constants
from tilewright.emit.entries import MAX_TEXT, describe_entries
from tilewright.emit.tables import BASES, Tables
from tilewright.emit.variant import Contents, Variant, code_hash
from tilewright.errors import Error
from tilewright.ir import ALIGNMENT
from tilewright.planning.arena import aligned

_MOST_LINKED = (2 << 30) - (32 << 20)  # x86-64's code reaches 2 GiB, and is among that itself


def model_contents(p: str, variants: Sequence[Variant]) -> Contents:
    plans = [plan for variant in variants for plan in variant.plans]
    opencl = variants[0].target.gpu is not None
    kernels = [kernel.compiled for variant in variants for kernel in variant.distinct_kernels]
    codes = [kernel.code for kernel in kernels]
    in_file = variants[0].has_weights_file
    constants, moves = joined_constants([variant.plans[0] for variant in variants])
    tables = Tables([variant.plans for variant in variants], moves)
    entries = describe_entries(p, variants[0].plans, opencl, in_file)
    faults = [fault for plan in variants[0].plans for fault in plan.faults]
    constants_symbol, source_symbol = "" if in_file else f"{p}__constants", f"{p}__source"
    # Neither is ever shorter than the marker that data.s puts in its place.
    size = sum(map(len, constants))
    image = ImageShape.over(size) if tables.first_user("Texels") is not None else None
    constants.append(memoryview(bytes(max(aligned(image.bytes if image else 1) - size, 0))))
    sides = [plan.side_bytes for plan in plans if plan.side_bytes]
    source = b"\n".join(codes) if opencl else b""
    data: dict[str, Sequence[bytes | memoryview]] = {}
    if opencl:  # first, so that the search for its marker need not cross the constants
        data[source_symbol] = [(source + b"\0").ljust(ALIGNMENT, b"\0")]
    if not in_file:
        data[constants_symbol] = constants
    if not in_file and size > _MOST_LINKED:
        raise Error(
            f"the constants take {size:,} bytes, and a linker reaches {_MOST_LINKED:,}; "
            "accepted: --weights file"
        )
    # The wrapper's frames take under 2 KB, besides three copies of a call and one of arguments.
    members = max(len(entry.ports) + len(entry.sizes) for entry in entries)
    frames = 2048 + 24 * members + 16 * max(tables.functions.values())
    greediest = max(kernels, key=lambda kernel: kernel.local_bytes)
    symbols = {call.symbol for call in greediest.run}
    values = {
        "tables": tables,
        "bases": BASES,
        "entries": entries,
        "has_formulas": len(tables.formulas) > 1,
        "has_checks": any(layer.flag for layer in tables.layers),
        "filled_state": [
            (t, bytes.fromhex(t.initial)) for t in plans[0].state_tensors if t.initial
        ],
        "state_bytes": plans[0].state_bytes,
        "arena_bytes": aligned(max(1, *(each.arena_bytes for each in plans))),
        "scratch_bytes": aligned(max(each.scratch_bytes for each in plans)),
        "stack_bytes": frames + max(kernel.stack_bytes for kernel in kernels),
        "local_bytes": greediest.local_bytes,
        "greediest_launch": next(
            (i for i, x in enumerate(tables.launches) if x.symbol in symbols), 0
        ),
        "image": image,
        "side_image": ImageShape.over(max(max(each) for each in sides)) if sides else None,
        "side_count": max(map(len, sides), default=0),
        "has_images": bool(image or sides),
        "constants_symbol": constants_symbol,
        "constant_bytes": sum(map(len, constants)),
        "source_symbol": source_symbol,
        "source_hash": code_hash([source]),
        "weights_magic": MAGIC.decode(),
        "weights_version": VERSION,
        "max_text": MAX_TEXT,
        "faults": faults,
        "first_fault": FIRST_FAULT,
    }
    texts = repr(tables.launches), *tables.formulas, *faults
    if in_file:  # whatever retraining can change in the library itself must change the hash
        texts += (repr((size, tables.spans, values["filled_state"])),)
    digest = code_hash([*codes, *(() if in_file else constants), *map(str.encode, texts)])
    return Contents(
        "model",
        values,
        digest,
        objects=[] if opencl else codes,
        listings={p: source} if opencl else {},
        data=data,
        weights=[weights_header(digest, constants), *constants] if in_file else (),
    )
