"""Stands in for a model's runtime, which lacks the nodes that the user defined, and has
other random numbers."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from tilewright.artifact.manifest import ModelRecord
from tilewright.ir import Graph
from tilewright.measure.verify.expectations import named_values
from tilewright.measure.verify.runtimes import Runtime

NAME = "Tilewright's own references (its runtime lacks the custom nodes, or our random numbers)"


def are_needed(model: ModelRecord, path: Path) -> bool:
    """Only a user's operator has a digest, and only `random` a stream. LiteRT's reference kernels
    lack MediaPipe's operators."""
    if path.suffix.lower() == ".tflite":
        from tilewright.frontends.tflite import file, mediapipe

        if any(
            x.custom_code in mediapipe.CUSTOM for x in file.decode(path.read_bytes()).operations
        ):
            return True
    steps = (k.keys["steps"] if k.op == "fused" else [k.keys] for k in model.kernels)
    tables = (table for tables in steps for table in tables)
    return any("digest" in table or "stream" in table for table in tables)


def by_references(graph: Graph, wanted: Collection[str]) -> Runtime:
    """Of the graph as it was read, so no pass or schedule has a part in what is expected."""
    named = named_values(graph)

    def run(arrays: Sequence[np.ndarray]) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
        known = graph.evaluate(*arrays)
        return {n: known[named[n]] for n in wanted}, [known[v] for v in graph.outputs.values()]

    return run
