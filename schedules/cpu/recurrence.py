"""The `recurrence` schedule: all the steps of a recurrent layer in one function.

```text
for each direction:
    copy the states to the scratch
    for each step:  for each stage:
        a product:  for columns by n0:  for the batch by m0:  GEMM's micro-kernel
        any other:  for each row:  for its units, a few vectors at a time:  compute and store
    copy the states to the output
```

Odd steps take the columns backwards, and so start with the weights that are still in the cache.
"""

from collections.abc import Sequence
from dataclasses import replace

from tvm import tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Computation, Int, Stage
from tilewright.schedules.analysis.recurrence import Recurrence
from tilewright.schedules.builder.integers import ceil_divide, smaller
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Origin, Span, loop_nest, tiles
from tilewright.schedules.builder.recurrence import each_step, store_tile
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.cpu.gemm.nest import GemmNest
from tilewright.schedules.cpu.gemm.packing import PackedWeights
from tilewright.schedules.cpu.gemm.schedule import CpuContraction
from tilewright.schedules.gemm_variants import rhs_packing
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings
from tilewright.targets import Target

_GEMM_KEYS = "m0", "n0", "k0", "narrow_rhs"
# The states are read where they are, and one tile of weights is a block.
_GEMM_SETTINGS = {"variant": "reshaped_rhs", "mc": 0, "nc": 0, "kc": 0}


class CpuRecurrence(CpuSchedule[Recurrence]):
    """All the steps of a recurrent layer.

    - `m0`, `n0`, `k0`, `narrow_rhs`: as for `contraction`, where the rows are the batch.
    - `vectors`: of units, in one iteration of the gates' loop.
    """

    name = "recurrence"
    takes_any_weights = True
    match = staticmethod(Recurrence.of)

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        alone = (replace(computation, stages=(stage,)) for stage in self.problem.products)
        self._gemms = [CpuContraction(each, target) for each in alone]

    def knobs(self) -> Knobs:
        knobs = self._gemms[0].knobs()
        return {key: knobs[key] for key in _GEMM_KEYS} | {"vectors": (1, 2, 4)}

    def _gemm_config(self, config: Pinned) -> Settings:
        gemm, own = self._gemms[0], {key: config[key] for key in _GEMM_KEYS if key in config}
        return gemm.canonical(gemm.default(own | _GEMM_SETTINGS))

    def default(self, pinned: Pinned) -> Settings:
        """Each vector has several activations, so two keep the pipelines full."""
        config = self._gemm_config(pinned)
        return {key: config[key] for key in _GEMM_KEYS} | {"vectors": 2} | dict(pinned)

    def canonical(self, config: Settings) -> Settings:
        return config | {"narrow_rhs": self._gemm_config(config)["narrow_rhs"]}

    def refusal(self, config: Settings) -> str | None:
        return self._gemms[0].refusal(self._gemm_config(config))

    def waste(self, config: Settings) -> str | None:
        return self._gemms[0].waste(self._gemm_config(config))

    def build(self, config: Settings) -> Program:
        problem, ib, settings = self.problem, IRBuilder(self.backend), self._gemm_config(config)
        nests, pack, packed_bytes = [], [], 0
        for number, gemm in enumerate(self._gemms):
            mac, blocking = gemm.microkernel(settings)
            packing = rhs_packing(settings, gemm.problem.k)
            assert packing is not None
            weights = PackedWeights(
                gemm.problem, mac, packing, settings["narrow_rhs"], packed_bytes
            )
            pack.append(replace(weights.pack(IRBuilder(self.backend)), name=f"pack{number}"))
            nests.append(GemmNest(ib, gemm.problem, mac, blocking, weights))
            packed_bytes = weights.size_bytes
        window = Window.over({problem.directions: 1, problem.batch: config["m0"]}, "int64")
        rows, products = window.span(problem.batch), iter(nests)
        for origin in loop_nest(ib, [problem.directions], window=window):
            self._store(ib, problem.before, origin, rows, config["vectors"])
            for done, place in each_step(ib, problem, origin):
                for stage in problem.each:
                    if stage.accumulation is None:
                        self._store(ib, [stage], place, rows, config["vectors"])
                        continue
                    with ib.loop("columns", 0, _tile_count(stage, config)) as number:
                        columns = _columns(ib, stage, config, number, done)
                        next(products).multiply(place, rows, columns)
            self._store(ib, problem.after, origin, rows, config["vectors"])
        scratch_bytes = problem.batch.extent * problem.row_bytes
        run = (ib.function("run"),)
        return Program(
            window, run, (*pack,), packed_bytes=packed_bytes, scratch_bytes=scratch_bytes
        )

    def _store(
        self, ib: IRBuilder, stages: Sequence[Stage], origin: Origin, rows: Span, vectors: int
    ) -> None:
        batch = self.problem.batch
        for stage in stages:
            # Bytes are computed as int16, and float16 as float32.
            is_float = DTYPES[stage.value.dtype].kind == "float"
            lanes = self.backend.max_lanes("float32" if is_float else "int16")
            units = stage.axes[-1]
            for row in tiles(ib, batch, 1, rows):
                for tile in tiles(ib, units, lanes * vectors):
                    store_tile(Site(ib, {**origin, batch: row, units: tile}), stage, lanes)


def _tile_count(stage: Stage, config: Settings) -> int:
    return ceil_divide(stage.axes[-1].longest, config["n0"])


def _columns(ib: IRBuilder, stage: Stage, config: Settings, number: Int, done: Int) -> Span:
    """The tile that comes at this place of a step."""
    last, n0 = _tile_count(stage, config) - 1, config["n0"]
    if last and not isinstance(done, int):
        number = tirx.Select((done & 1) > 0, last - number, number)
    start = ib.bind(number * n0)
    return start, ib.bind(smaller(start + n0, stage.axes[-1].extent))
