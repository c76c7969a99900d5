"""`tilewright build`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tilewright.artifact.manifest import (
    MANIFEST,
    ModelRecord,
    linkables,
    read_document,
    read_manifest,
)
from tilewright.artifact.weights import weights_file
from tilewright.builds import Request
from tilewright.cli.display import print_precision, print_sizes, print_table, terminal
from tilewright.cli.stamp import Stamp
from tilewright.targets.platform import LINUX


def run(request: Request, plugins: set[Path], stamp: Stamp | None) -> None:
    """`plugins` are the files that have been run."""
    with terminal() as listener:
        folder, reading = request.build(listener)
    if stamp:
        written = [folder / path for path in (MANIFEST, *read_document(folder)["files"])]
        stamp.write([*plugins, *reading.paths], written)
    manifest = read_manifest(folder)
    if manifest.models:
        _print_models(manifest.models)
        for variant in manifest.variants:
            for precision in dict.fromkeys(model.precision for model in variant.models):
                print_precision(precision, variant.target.name)
    else:
        rows = [(k.name, k.op, k.config["schedule"], k.origin, k.note) for k in manifest.kernels]
        print_table(["kernel", "op", "schedule", "config", "note"], rows)
    names = ", ".join(variant.target.name for variant in manifest.variants)
    platform = manifest.target.platform
    names += "" if platform == LINUX else f" on {platform.name}"
    print(f"Built {manifest.name} for {names} in {folder}")
    if size := manifest.weights_bytes:
        print(
            f"{weights_file(manifest.name)} has {size:,} bytes, for the code {manifest.code_hash}"
        )
    if len(linkables(folder, manifest.name)) > 2:
        print("Its CMake package compiles the wrappers in src/, with the application's compiler")


def _print_models(models: Sequence[ModelRecord]) -> None:
    for model in models:
        if len(models) > 1:
            print(f"Entry {model.name!r}")
        _print_model(model)
    arena = max(model.arena_bytes for model in models) + max(x.scratch_bytes for x in models)
    state = f", {models[0].state_bytes:,} of state" * bool(models[0].state_bytes)
    print(f"Bytes: {models[0].constant_bytes:,} of constants, {arena:,} of arena{state}")


def _print_model(model: ModelRecord) -> None:
    ports = (("input", model.inputs), ("output", model.outputs))
    rows = [(role, repr(t.name), t.dtype, list(t.shape)) for role, some in ports for t in some]
    print_table(["port", "name", "dtype", "shape"], rows)
    print_sizes(model.ranges, (message for _, message in model.conditions))
    origins = Counter(kernel.origin for kernel in model.kernels)
    counts = ", ".join(f"{count} {origin}" for origin, count in origins.items())
    print(f"{len(model.layers)} layers; kernels by config: {counts}")
    for note, count in Counter(kernel.note for kernel in model.kernels if kernel.note).items():
        print(f"{count} of them: {note}")
