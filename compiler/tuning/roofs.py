"""A device's two roofs: how fast it computes, and how fast it reads memory.

Each is timed on a probe, a kernel that only that limits. Probes are measured and recorded as any
trial is, so every kind of device has them, and a report needs only the records.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.ir import Node
from tilewright.ir.fields import FLOATS
from tilewright.ops import Gemm, Operator, Reduce
from tilewright.ops.fused import head_of
from tilewright.targets import Target
from tilewright.tuning.records import Records

_QUANT = {"input": {"scale": 1.0}, "weights": {"scale": 1.0}, "output": {"scale": 2048.0}}
_KEYS: Mapping[str, Mapping[str, object]] = {
    "float32": {},
    "float16": {"dtype": "float16", "accumulate": "float16"},
    "bfloat16": {"dtype": "bfloat16"},
    "int8": {"dtype": "int8", "quant": _QUANT},
}
_MEMORY = "memory"


def arithmetic(operator: Operator) -> str:
    """The type whose peak bounds its multiply-adds."""
    head = head_of(operator)
    if head.tensors()[0].dtype not in FLOATS:
        return "int8"
    if head.dtype == "bfloat16":
        return "bfloat16"
    return "float16" if getattr(head, "accumulate", None) == "float16" else "float32"


def probes(nodes: Sequence[Node], target: Target, is_modelled: bool) -> list[Node]:
    """For memory, and for each type that these kernels multiply in."""
    # Most tiles divide these. A CPU's operands stay in L2, and a GPU's cores all have work.
    m, n, k = (1536, 768, 256) if target.gpu else (240, 192, 256)
    kinds = sorted({arithmetic(node.operator) for node in nodes if node.operator.weights})
    products = [Node(kind, Gemm(m=m, n=n, k=k, **_KEYS[kind])) for kind in kinds or ["float32"]]
    # 64 MB outgrow a phone's caches several times. The simulator's start empty, so 2 MB do.
    rows = 128 if is_modelled else 4096
    return [*products, Node(_MEMORY, Reduce(input=(rows, 4096), axes=(1,), function="sum"))]


@dataclass(frozen=True)
class Roofs:
    peaks: Mapping[str, float]
    """Operations a second, by type. A multiply-add is two."""
    bandwidth: float | None
    """Bytes a second."""

    @classmethod
    def recorded(
        cls, records: Records, nodes: Sequence[Node], target: Target, device: str, is_modelled: bool
    ) -> "Roofs":
        rates = {}
        for probe in probes(nodes, target, is_modelled):
            operator, trials = probe.operator, records.trials(probe, target)
            if times := [t.seconds for t in trials if t.device == device and t.seconds]:
                is_memory = probe.name == _MEMORY
                work = operator.tensor_bytes({}) if is_memory else 2 * operator.multiply_adds({})
                rates[probe.name] = work / min(times)
        bandwidth = rates.pop(_MEMORY, None)
        return cls(rates, bandwidth)

    def bound(self, node: Node, sizes: Mapping[str, int], target: Target) -> float:
        """The least seconds that a kernel could take, or 0 if nothing is known.

        On a CPU, a tensor that fits in L2 costs nothing, unless it is a model's weights.
        """
        operator, cached = node.operator, 0 if target.gpu else target.cpu.l2_bytes
        fetched = sum(
            size
            for tensor in operator.tensors()
            if (size := tensor.nbytes(sizes)) > cached
            or (tensor.name == operator.weights and node.has_constant_weights)
        )
        peak = self.peaks.get(arithmetic(operator))
        computing = 2 * operator.multiply_adds(sizes) / peak if peak else 0
        return max(computing, fetched / self.bandwidth if self.bandwidth else 0)
