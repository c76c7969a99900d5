"""`tilewright build`."""

from collections import Counter
from pathlib import Path

from tilewright import pipeline
from tilewright.cli.display import print_table, progress_bar
from tilewright.cli.options import read_shapes
from tilewright.runtime.manifest import ModelRecord, read_manifest


def run(
    source: Path,
    target: str,
    host: str | None,
    out: Path | None,
    records: Path | None,
    cc: str | None,
    inputs: list[str] | None,
) -> None:
    with progress_bar() as bar:
        task = bar.add_task("Compiling", total=None)

        def progress(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total, refresh=True)

        folder = pipeline.build(
            source, target, host, out, records, cc, progress, read_shapes(inputs)
        )
    manifest = read_manifest(folder)
    if manifest.model:
        _print_model(manifest.model)
    else:
        rows = [(k.name, k.op, k.config["schedule"], k.origin, k.note) for k in manifest.kernels]
        print_table(["kernel", "op", "schedule", "config", "note"], rows)
    targets = ", ".join(variant.target.name for variant in manifest.variants)
    print(f"Built {manifest.name} for {targets} in {folder}")


def _print_model(model: ModelRecord) -> None:
    ports = (("input", model.inputs), ("output", model.outputs))
    rows = [(role, repr(t.name), t.dtype, list(t.shape)) for role, some in ports for t in some]
    print_table(["port", "name", "dtype", "shape"], rows)
    origins = Counter(kernel.origin for kernel in model.kernels)
    counts = ", ".join(f"{count} {origin}" for origin, count in origins.items())
    print(f"{len(model.layers)} layers; kernels by config: {counts}")
    for note, count in Counter(kernel.note for kernel in model.kernels if kernel.note).items():
        print(f"{count} of them: {note}")
    print(
        f"Bytes: {model.constant_bytes:,} of constants, "
        f"{model.arena_bytes + model.scratch_bytes:,} of arena"
    )
