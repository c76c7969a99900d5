"""The `winograd` schedule's space and rule: F(2×2, 3×3) and F(4×4, 3×3) convolution.

```text
U = G g Gᵀ                                      # once, when the weights are packed
V[point, tile, k] = Bᵀ d B                      # first launch; `nest` has the details
M[point] = V[point] @ U[point]                  # second: a batched GEMM
output[tile, n] = epilogue(Aᵀ M[:, tile, n] A)  # third
```
"""

from tilewright.schedules.analysis import Computation
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.winograd import directions
from tilewright.schedules.gemm_variants import LHS_LAYOUT, RHS_LAYOUT
from tilewright.schedules.opencl.base import GpuSchedule
from tilewright.schedules.opencl.gemm.base import GpuGemm
from tilewright.schedules.opencl.gemm.local import LocalGemm
from tilewright.schedules.opencl.gemm.registers import RegisterGemm
from tilewright.schedules.opencl.weights import with_packing_stage
from tilewright.schedules.opencl.winograd.cost import cycles, direct_cycles
from tilewright.schedules.opencl.winograd.nest import WinogradNest
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import SWITCH, Knobs, Pinned, Settings
from tilewright.targets import Target

_TILE_SIZES = (2, 4)
_FIXED = {"split_k": 1, "variant": "native", **LHS_LAYOUT, **RHS_LAYOUT}
"""The GEMM's operands are laid out for it, and its points are enough to share out."""

_MAX_BYTES = 1 << 30  # of the scratch or the weights, which 32 bits index
_USUAL_BYTES = 256 << 20  # the most scratch that the rule asks of a caller
_MARGIN = 1.05  # the estimate is rough, and direct convolution rounds less


class GpuWinograd(GpuSchedule[Contraction]):
    """3×3 convolution in floats.

    It needs stride and dilation 1, and a fixed batch. Three launches transform the input, multiply
    in one GEMM for each point of a Winograd tile, and transform back. The workspace holds the input
    and the output in `float32`, 4 or 2.25 times over. Packed weights are `float32` too, and 2.3 or
    4.6 times as many. On NVIDIA the rule picks it where it repays the two extra launches, which a
    single small image does not, and needs at most 256 MB. On Mali and Adreno it must also repay its
    traffic to memory. Tiles are tested as on a CPU, which costs up to 4% on an H200, and 9% in
    NCHW. A layer in which any tile fails takes two to six times as long there as under `local`.

    - `side`: 2 or 4: the Winograd tile is `side`×`side` outputs.
    - `lanes`: channels of a Winograd tile that one work-item transforms.
    - `m0`, `n0`, `k0`, `group_m`, `group_n`, `slices`, `buffers`: the GEMM's, whose rows are
      Winograd tiles: as in `local` on NVIDIA, and else as in `registers`.
    """

    name = "winograd"
    group_keys = GpuGemm.group_keys

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        self._nests = {n: WinogradNest(computation, target, self.problem, n) for n in _TILE_SIZES}

    @staticmethod
    def match(computation: Computation) -> Contraction | None:
        """The convolution, if it is in floats and its 3×3 window moves a tap at a time."""
        problem = Contraction.of_stage(computation.unmerged) if computation.weights else None
        dtypes = ("float32", "float16") if computation.in_half else ("float32",)
        if problem is None or problem.dtype not in dtypes or min(problem.k, problem.n) == 1:
            return None
        ways, is_static = directions(problem), all(axis.is_fixed for axis in problem.stage.axes)
        is_dense = ways and all(way.stride == way.dilation == 1 for way in ways)
        return problem if is_dense and is_static and not problem.rhs.access.guards else None

    def is_preferred(self) -> bool:
        """Where memory is slow, as on a phone, the scratch can cost more than the products save."""
        kind = LocalGemm if self.gpu.local_memory_beats_cache else RegisterGemm
        direct = kind(self.computation, self.target)
        if not direct.is_preferred():
            return False
        has_image = self.gains_from_image()
        config = self.default({}, has_image)
        is_small = self._nests[config["side"]].scratch.size_bytes <= _USUAL_BYTES
        is_faster = _MARGIN * self._cycles(config, has_image) < direct_cycles(direct)
        return is_faster and is_small and not self.waste(config)

    def gains_from_image(self) -> bool:
        """Only a layer's weights are apart from its scratch."""
        if not (self.gpu.has_textures and self.computation.is_layer):
            return False
        plain, image = (self._cycles(self.default({}, has), has) for has in SWITCH)
        return image < plain

    def default_for_image(self, pinned: Pinned) -> Settings:
        return self.default(pinned, has_image=True)

    def regroups_products(self) -> bool:
        return True

    def knobs(self) -> Knobs:
        gemm = {key: v for key, v in self._nests[2].gemm.knobs().items() if key not in _FIXED}
        return {"side": _TILE_SIZES, "lanes": (1, 2, 4), **gemm}

    def default(self, pinned: Pinned, has_image: bool = False) -> Settings:
        def config(tile_size: int) -> Settings:
            nest = self._nests[tile_size]
            rule = nest.gemm.default_for_image if has_image else nest.gemm.default
            tile = rule(self._gemm_config(pinned))
            is_large = nest.scratch.size_bytes > self.gpu.thresholds.wide_transform_bytes
            is_paired = nest.dtype == "float16" and self.gpu.pipes and self.gpu.pipes.pairs_halves
            lanes = 2 if is_large or is_paired else 1
            return self.canonical({"side": tile_size, "lanes": lanes} | tile | dict(pinned))

        if "side" in pinned:
            return config(pinned["side"])
        return min(map(config, _TILE_SIZES), key=lambda c: self._cycles(c, has_image))

    def canonical(self, config: Settings) -> Settings:
        config = config | self._gemm(config).canonical(self._gemm_config(config))
        return {key: config[key] for key in self.knobs()}

    def refusal(self, config: Settings) -> str | None:
        nest = self._nests[config["side"]]
        if (size := max(nest.scratch.size_bytes, nest.packed_bytes)) > _MAX_BYTES:
            return f"config needs a buffer of {size} bytes; accepted: at most {_MAX_BYTES}"
        return nest.gemm.refusal(self._gemm_config(config))

    def waste(self, config: Settings) -> str | None:
        return self._gemm(config).waste(self._gemm_config(config))

    def build(self, config: Settings) -> Program:
        nest = self._nests[config["side"]]
        window = Window.over({nest.tile_axis: config["m0"]}, "int32")
        run = (
            nest.transform_inputs(config["lanes"], window),
            nest.gemm.multiply(self._gemm_config(config), window),
            nest.transform_outputs(config["lanes"], window),
        )
        program = Program(window, run, scratch_bytes=nest.scratch.size_bytes)
        return with_packing_stage(nest.packing(), program, self.gpu)

    def _cycles(self, config: Settings, has_image: bool) -> float:
        return cycles(self._nests[config["side"]], self._gemm_config(config), has_image)

    def _gemm(self, config: Settings) -> GpuGemm:
        return self._nests[config["side"]].gemm

    def _gemm_config(self, config: Pinned) -> Settings:
        keys = self._nests[2].gemm.knobs()
        return {key: value for key, value in {**config, **_FIXED}.items() if key in keys}
