"""The keys `image` and `input_image`, which schedules have on a GPU with a texture pipe.

A kernel then reads its packed weights, or its first input, through an image of their buffer, which
takes those loads off the load/store pipe. A texel is 16 bytes of any type, so no layout changes:

```text
weights = packed[index : index + 4]     ->     weights = read_texels(texels, index / 4)
```

OpenCL leaves an image undefined while a kernel writes its buffer. So there is none of a workspace
that holds both packed weights and the scratch, and planning moves such an input out of the arena.
"""

from dataclasses import replace

import tvm_ffi
from tvm import ir, tirx

from tilewright.artifact.images import INPUT_TEXELS, TEXEL_BYTES, TEXELS, ImageShape
from tilewright.ir import Node
from tilewright.schedules.analysis import Memory
from tilewright.schedules.builder.backend import element_type, lane_count
from tilewright.schedules.opencl.backend import OpenCL, call
from tilewright.schedules.opencl.base import GpuSchedule
from tilewright.schedules.program import Function, Program
from tilewright.schedules.schedule import SWITCH, Knobs, Pinned, Schedule, Settings

KEYS = "image", "input_image"


class WithImages(Schedule):
    """Another schedule, with those keys."""

    def __init__(self, plain: GpuSchedule, node: Node) -> None:
        super().__init__(plain.computation, plain.target)
        self._plain, self.name = plain, plain.name  # type: ignore[misc]
        # A layer whose weights are computed packs them in the arena, of which there is no image.
        has_weights = self.computation.weights and (node.has_constant_weights or not node.is_layer)
        self._keys = KEYS if has_weights else KEYS[1:]
        self._input = node.operator.inputs()[0].name if node.has_inner_input else None

    def regroups_products(self) -> bool:
        return self._plain.regroups_products()

    def knobs(self) -> Knobs:
        return self._plain.knobs() | dict.fromkeys(self._keys, SWITCH)

    def default(self, pinned: Pinned) -> Settings:
        """An image pads the packed weights, which whoever pins their layout may not expect."""
        plain = self._plain
        image = "image" in self._keys and pinned.get(
            "image", not pinned and plain.gains_from_image()
        )
        settings = (plain.default_for_image if image else plain.default)(_without(pinned))
        return self._with_keys(settings, {"image": image})

    def refusal(self, config: Settings) -> str | None:
        return self._plain.refusal(_without(config))

    def waste(self, config: Settings) -> str | None:
        return self._plain.waste(_without(config))

    def canonical(self, config: Settings) -> Settings:
        return self._with_keys(self._plain.canonical(_without(config)), config)

    def _with_keys(self, settings: Settings, given: Pinned) -> Settings:
        effective = KEYS if self._input else KEYS[:1]
        return settings | {key: key in effective and given.get(key, False) for key in self._keys}

    def build(self, config: Settings) -> Program:
        program = self._plain.build(_without(config))
        if config.get("input_image") and (name := self._input):
            run, unpacked = (
                tuple(_with_texels(function, name, INPUT_TEXELS) for function in functions)
                for functions in (program.run, program.run_unpacked)
            )
            program = replace(program, run=run, run_unpacked=unpacked)
        if not config.get("image") or not isinstance(program.packed_bytes, int):
            return program
        is_layer = self.computation.is_layer
        run = tuple(
            _with_texels(f, "packed", TEXELS) if is_layer or "scratch" not in _passed(f) else f
            for f in program.run
        )
        if is_layer or not any(TEXELS in _passed(function) for function in run):
            return replace(program, run=run)
        return replace(program, run=run, packed_bytes=ImageShape.over(program.packed_bytes).bytes)


def _without(config: Pinned) -> Settings:
    return {key: value for key, value in config.items() if key not in KEYS}


def _passed(function: Function) -> list[object]:
    """For each parameter, the wrapper's variable, if it is a buffer."""
    return [
        function.overrides.get(argument.name, argument.name) if isinstance(argument, Memory) else 0
        for argument in function.arguments
    ]


def _with_texels(function: Function, buffer: str, name: str) -> Function:
    """Only whole aligned vectors are texels. Other loads still go to the buffer."""
    parameters = zip(function.tir.params, _passed(function), strict=True)
    views = {variable.name for variable, passed in parameters if passed == buffer}
    image = ir.Var(f"{name}_", ir.PointerType(ir.PrimType("int32"), "global"))
    reads = []

    def declare(node: tirx.DeclBuffer) -> tirx.Stmt:
        if isinstance(node.data, ir.Var) and node.data.name in views:
            views.add(node.buffer.name)
        return node

    def load(node: ir.TensorLoad) -> ir.Expr:
        if (
            node.source.name not in views
            or node.ty.dtype.bits * lane_count(node) != 8 * TEXEL_BYTES
        ):
            return node
        reads.append(texel := call("int32", 4, f"read_{name}", image, node.indices[0]))
        return OpenCL().reinterpret(texel, element_type(node))

    callbacks = [(tirx.DeclBuffer, declare), (ir.TensorLoad, load)]
    body = tvm_ffi.structural_map(function.tir.body, callbacks)
    if not reads:
        return function
    return replace(
        function,
        name=f"{function.name}_{name}",  # `run_unpacked` may have the original
        tir=tirx.PrimFunc([*function.tir.params, image], body),
        arguments=(*function.arguments, Memory(name, "int32")),
    )
