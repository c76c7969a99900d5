"""`tilewright build`."""

from pathlib import Path

from tilewright import pipeline
from tilewright.cli.display import print_table, progress_bar
from tilewright.cli.options import read_shapes
from tilewright.runtime.manifest import read_manifest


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
    rows = [(k.name, k.op, k.config["schedule"], k.origin, k.note) for k in manifest.kernels]
    print_table(["kernel", "op", "schedule", "config", "note"], rows)
    print(f"Built {manifest.name} for {manifest.target.name} in {folder}")
