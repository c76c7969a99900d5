"""From a camera's frame to a model's input, beside OpenCV."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import onnx

import tilewright
from benchmarks import rounds, table

MEAN, DEVIATION = (124.0, 116.0, 104.0), (58.0, 57.0, 57.5)


@dataclass(frozen=True)
class Case:
    format: str
    frame: tuple[int, int]
    """Width and height, as is `size`."""
    size: tuple[int, int]
    layout: str
    """"NCHW" and "NHWC" are normalized floats. "uint8" is NHWC too."""
    fit: str = "stretch"
    rotate: int = 0

    @property
    def name(self) -> str:
        steps = [self.fit] * (self.fit != "stretch") + [f"{self.rotate}°"] * bool(self.rotate)
        frame, size = ("{}×{}".format(*sides) for sides in (self.frame, self.size))
        return ", ".join([f"{self.format} {frame} to {size} {self.layout}", *steps])


CASES = [
    Case("nv12", (1920, 1080), (640, 640), "NCHW", "letterbox"),
    Case("nv12", (1280, 720), (224, 224), "NCHW"),
    Case("nv12", (640, 480), (640, 640), "NHWC", "letterbox"),
    Case("nv21", (1280, 720), (256, 256), "NHWC", rotate=90),
    Case("nv21", (640, 480), (192, 192), "uint8", "letterbox", 270),
    Case("bgr", (1280, 720), (640, 640), "NCHW", "letterbox"),
    Case("bgr", (500, 375), (224, 224), "NCHW"),
    Case("bgr", (320, 240), (512, 384), "NHWC"),
    Case("rgb", (1280, 720), (300, 300), "uint8"),
    Case("rgba", (640, 480), (256, 256), "NHWC", rotate=90),
    Case("rgba", (1920, 1080), (320, 320), "uint8"),
]

_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}

_Step = Callable[..., np.ndarray]


def _ours(case: Case, folder: Path) -> _Step:
    width, height = case.size
    shape = f"1,3,{height},{width}" if case.layout == "NCHW" else f"1,{height},{width},3"
    port = f"{'uint8' if case.layout == 'uint8' else 'float'}[{shape}]"
    text = f'<ir_version: 10, opset_import: ["": 17]> g ({port} x) => ({port} y) {{y=Identity(x)}}'
    onnx.save(onnx.parser.parse_model(text), folder / "image.onnx")
    keys = {"format": case.format, "fit": case.fit, "rotate": case.rotate}
    keys |= dict(zip(("width", "height"), case.frame, strict=True))
    keys |= {} if case.layout == "uint8" else {"mean": MEAN, "deviation": DEVIATION}
    return tilewright.build(folder / "image.onnx", out=folder / "built", frames={"x": keys})["run"]


def _byte_steps(case: Case) -> list[_Step]:
    """In the order that leaves OpenCV least to do: whatever can follow the resize does."""
    upright = case.frame[:: -1 if case.rotate % 180 else 1]
    scale = min(new / old for old, new in zip(upright, case.size, strict=True))
    inner = case.size if case.fit == "stretch" else tuple(round(side * scale) for side in upright)
    resized = inner[:: -1 if case.rotate % 180 else 1]
    steps: list[_Step] = [partial(cv2.resize, dsize=resized)] * (resized != case.frame)
    if (form := case.format.upper()) != "RGB":
        code = getattr(cv2, f"COLOR_YUV2RGB_{form}" if "NV" in form else f"COLOR_{form}2RGB")
        steps.insert(0 if "NV" in form else 1, partial(cv2.cvtColor, code=code))
    if case.rotate:
        steps.append(partial(cv2.rotate, rotateCode=_TURNS[case.rotate]))
    if inner != case.size:
        across, down = (a - b for a, b in zip(case.size, inner, strict=True))
        margins = down // 2, (down + 1) // 2, across // 2, (across + 1) // 2, cv2.BORDER_CONSTANT
        steps.append(lambda x, dst=None: cv2.copyMakeBorder(x, *margins, dst, [114] * 3))
    return steps


def _float_steps(case: Case) -> dict[str, list[_Step]]:
    """Each way that OpenCV has to normalize."""
    values = np.float32((np.arange(256)[:, None] - MEAN) / DEVIATION)
    planes = [np.empty(case.size[::-1], np.uint8) for _ in MEAN]

    def by_plane(x: np.ndarray, dst: np.ndarray | None = None) -> np.ndarray:
        dst = np.empty((3, *x.shape[:2]), np.float32) if dst is None else dst
        for plane, out, mean, deviation in zip(
            cv2.split(x, planes), dst, MEAN, DEVIATION, strict=True
        ):
            cv2.addWeighted(plane, 1 / deviation, plane, 0, -mean / deviation, out, cv2.CV_32F)
        return dst

    blob = cv2.dnn.Image2BlobParams(tuple(1 / np.array(DEVIATION)), case.size, MEAN)
    blob.datalayout = 2 if case.layout == "NCHW" else 4  # their names differ between releases
    ways: dict[str, _Step] = {
        "blob": lambda x, dst=None: cv2.dnn.blobFromImageWithParams(x, dst, blob)
    }
    ways |= {"planes": by_plane} if case.layout == "NCHW" else {}
    ways |= {"table": partial(cv2.LUT, lut=values[None])} if case.layout == "NHWC" else {}
    return {"": []} if case.layout == "uint8" else {name: [way] for name, way in ways.items()}


def _prepared(steps: Sequence[_Step], frame: np.ndarray) -> Callable[[], np.ndarray]:
    """Every step writes where it did the first time, so a run allocates nothing."""
    results: list[np.ndarray | None] = [None] * len(steps)

    def run() -> np.ndarray:
        image = frame
        for place, step in enumerate(steps):
            image = results[place] = step(image, dst=results[place])
        return image

    return run


def _row(case: Case) -> table.Row:
    width, height = case.frame
    shape = (height * 3 // 2, width) if "nv" in case.format else (height, width, len(case.format))
    frame = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    with TemporaryDirectory() as folder:
        ours = _ours(case, Path(folder))
    peers = {n: _prepared(_byte_steps(case) + s, frame) for n, s in _float_steps(case).items()}
    out, step = ours(frame), 1 if case.layout == "uint8" else 1.001 / min(DEVIATION)
    is_right = all(abs(np.float32(out) - peer()).max() <= step for peer in peers.values())
    runs = peers | {"ours": partial(ours, frame, out=out)}
    seconds = rounds.fastest({name: [rounds.in_python(run)] for name, run in runs.items()})
    outcome = table.Timed(seconds["ours"]) if is_right else table.WRONG
    theirs = table.best([table.Timed(seconds[name], name) for name in peers])
    return table.Row(case.name, outcome, {"OpenCV": theirs}, None)


def run(cases: Sequence[Case]) -> table.Report:
    cv2.setNumThreads(1)
    caption = f"Microseconds on one x86-64 core, through Python. OpenCV {cv2.__version__}."
    rows = [_row(case) for case in cases]
    return table.compare("frames", "Camera frames", caption, rows, table.microseconds)
