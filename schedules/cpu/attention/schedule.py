"""The `attention` schedule on a CPU.

```text
for each head of k and v:
    if there are at most `few` queries:  the nest of `few.py`
    else, for each head that shares it:  the nest of `many.py`
```
"""

from tilewright.ops.base.summing import MAX_HALF_TERMS
from tilewright.schedules.analysis import Axis
from tilewright.schedules.analysis.attention import Attention
from tilewright.schedules.analysis.extents import least
from tilewright.schedules.builder.integers import ceil_divide
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Tile, loop_nest
from tilewright.schedules.cpu.attention.few import FewQueries, heads_in_tile
from tilewright.schedules.cpu.attention.many import ManyQueries
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings

_BLOCK_QUERIES = 128
"""With so many to a block of keys, fetching k and v takes under a byte a cycle."""


class CpuAttention(CpuSchedule[Attention]):
    """Both products and an online softmax.

    - `vectors`, `n0`: the register tile, in vectors of queries and in keys.
    - `tiles`, `nc`: tiles of queries, and keys, in a block that stays in cache.
    - `few`: up to so many queries are taken one at a time, as in a decoder's step.
    """

    name = "attention"
    match = staticmethod(Attention.of)

    @property
    def _lanes(self) -> int:
        return self.backend.max_lanes(self.backend.arithmetic_type(self.problem.mean.product.dtype))

    def knobs(self) -> Knobs:
        sizes = (8, 32, 48, 64, 96, 128, 192, 256)
        is_half = self.problem.mean.product.dtype == "float16"
        return {
            "vectors": (1, 2, 3, 4),
            "n0": (2, 4, 5, 6, 8, 12),
            "tiles": (1, 2, 4, 8),
            "nc": tuple(size for size in sizes if size <= MAX_HALF_TERMS or not is_half),
            "few": (0, 1, 2, 4, 8),
        }

    def default(self, pinned: Pinned) -> Settings:
        """Tiles of 4×4 vectors divide the usual sizes, and load once for two multiply-accumulates.
        With 16 registers, 6×2 do nearly as well. A query alone costs about two lanes of many."""
        vectors, n0 = (4, 4) if self.cpu.registers == 32 else (2, 6)
        tiles = max(_BLOCK_QUERIES // (vectors * self._lanes), 1)
        config = {"vectors": vectors, "n0": n0, "tiles": min(tiles, 8), "nc": 96}
        return self.canonical(config | {"few": self._lanes // 2})

    def canonical(self, config: Settings) -> Settings:
        queries = self.problem.queries
        if queries.longest <= config["few"]:
            return config | {"vectors": 1, "n0": 8, "tiles": 1, "few": 8}
        count = ceil_divide(queries.longest, self._lanes)
        if count < config["vectors"]:
            config = config | {"vectors": count, "n0": 8 if count < 3 else config["n0"]}
        return config | {"few": 0} if least(queries.extent) > config["few"] else config

    def waste(self, config: Settings) -> str | None:
        vectors, n0 = config["vectors"], config["n0"]
        operands = n0 + vectors if self.backend.multiplies_by_lane else 1 + vectors
        if vectors * n0 + operands > self.cpu.registers:
            return "the accumulators do not fit the registers"
        return None

    def build(self, config: Settings) -> Program:
        ib = IRBuilder(self.backend)
        window = Window.over(self._steps(config), self.backend.index_dtype)
        scratch_bytes = self.emit(ib, config, window)
        return Program(window, (ib.function("run"),), scratch_bytes=scratch_bytes)

    def _steps(self, config: Settings) -> dict[Axis, int]:
        problem, vectors = self.problem, self.canonical(config)["vectors"]
        steps = dict.fromkeys(problem.outer, 1)
        return steps | {
            problem.group: heads_in_tile(problem),
            problem.queries: vectors * self._lanes,
        }

    def emit(self, ib: IRBuilder, config: Settings, window: Window) -> int:
        """Returns its bytes of scratch."""
        config, problem, steps = self.canonical(config), self.problem, self._steps(config)
        group, queries, few, scratch_bytes = problem.group, problem.queries, config["few"], 0
        for is_few in ib.either(few > 0 and (queries.longest <= few or queries.extent <= few)):
            for origin in loop_nest(ib, [*problem.outer, group], steps if is_few else {}, window):
                nest: FewQueries | ManyQueries
                if is_few:
                    nest = FewQueries(ib, self.backend, problem, config["nc"])
                    with ib.loop("m", *window.span(queries)) as query:
                        nest.build({**origin, queries: Tile(query)})
                else:
                    nest = ManyQueries(ib, self.backend, problem, config)
                    nest.build(origin, window.span(queries))
                scratch_bytes = max(scratch_bytes, nest.scratch.size_bytes)
        return scratch_bytes
