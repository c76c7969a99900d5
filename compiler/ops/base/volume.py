"""The geometry of a window that slides through a volume, as that of two windows over images."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator

from tilewright.ir import Shape, TensorType
from tilewright.ir.conditions import Precondition
from tilewright.ir.fields import AnyCase, Extent, Margin, Step
from tilewright.ir.operator import Operator
from tilewright.ops.base.sliding import Side, SlidingOperator, Window

Triple = Annotated[
    tuple[Step, Step, Step],
    BeforeValidator(
        lambda value: (value,) * 3 if isinstance(value, int) else value,
        json_schema_input_type=Step | tuple[Step, Step, Step],
    ),
]
Margins = Margin | tuple[Margin, Margin, Margin, Margin, Margin, Margin]


class VolumeOperator(Operator):
    input: tuple[Extent, Extent, Extent, Extent, Extent]
    """`[N, D, H, W, C]`."""
    kernel: Triple
    """The window's depth, height and width."""
    stride: Triple = (1, 1, 1)
    """The step between windows."""
    dilation: Triple = (1, 1, 1)
    """The step between a window's elements."""
    padding: Annotated[Literal["valid", "same"] | Margins, AnyCase] = "valid"
    """None, `"same"`, one number for all sides, or `[front, back, top, bottom, left, right]`."""

    @abstractmethod
    def sides(self) -> Sequence[Side[SlidingOperator]]: ...

    def sides_as(self, kind: type[Window], **keys: object) -> Sequence[Side[Window]]:
        """One window has the depth for its width, and the other the height and the width."""
        own = self.padding
        six = (own,) * 6 if isinstance(own, int) else own

        def window(start: int, stop: int) -> Window:
            lists = {key: getattr(self, key) for key in ("kernel", "stride", "dilation")}
            pairs = {key: (1, *numbers[start:stop])[-2:] for key, numbers in lists.items()}
            padding = six if isinstance(six, str) else (0, 0, *six[2 * start : 2 * stop])[-4:]
            plane = (1, *self.input[1 + start : 1 + stop])[-2:]
            return kind(input=(1, *plane, 1), padding=padding, **pairs, **keys)

        depth, plane = window(0, 1), window(1, 3)
        return Side(depth, 1, "z"), Side(plane, 0, "y"), Side(plane, 1, "x")

    def conditions(self) -> list[Precondition]:
        return [need for side in self.sides()[:2] for need in side.window.conditions()]

    def output_sides(self) -> Shape:
        return tuple(window.output_extent(axis) for window, axis, _ in self.sides())

    def volume_type(self, channels: Extent) -> TensorType:
        return TensorType("output", (self.input[0], *self.output_sides(), channels), self.dtype)
