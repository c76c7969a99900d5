"""Makes the benchmark's ONNX models, each with its inputs in an .npz file beside it.

    pip install '.[zoo]'
    python -m benchmarks.models.zoo [--folder MODELS] [--fresh SEED] [NAME ...]

It does not import Tilewright, so it can run in an environment of its own, beside PyTorch.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from benchmarks.models import pictures, seeded
from benchmarks.models.network import OPSET, Network

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
FOLDER = _CACHE / "tilewright-benchmarks" / "models"
CALIBRATION_RUNS = 16


@dataclass(frozen=True)
class Model:
    name: str
    make: Callable[["Model", Path], None]
    side: int | None = None
    """Of its square input, if it is measured on pictures."""
    draw: pictures.Pictures = pictures.normalised
    original: "Model | None" = None
    """The float model that this one is quantized from."""

    @property
    def path(self) -> Path:
        """Its file, which is made the first time."""
        path = FOLDER / f"{self.name}.onnx"
        if not path.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=FOLDER) as staging:
                self.make(self, staged := Path(staging, path.name))
                if self.side:
                    name = onnx.load(staged).graph.input[0].name
                    runs = self.draw(1 + CALIBRATION_RUNS, self.side)
                    np.savez(path.with_suffix(".npz"), **{name: runs[0]})
                    if not self.original:
                        np.savez(path.with_suffix(".calibration.npz"), **{name: runs[1:]})
                staged.replace(path)
        return path

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        """One picture, which is none of `calibration`."""
        return dict(np.load(self.path.with_suffix(".npz")))

    @property
    def calibration(self) -> Path:
        """An .npz file of several runs."""
        return (self.original or self).path.with_suffix(".calibration.npz")


def _export_timm(repository: str, model: Model, path: Path) -> None:
    import timm
    import torch

    sized = {"img_size": model.side} if "vit" in repository else {}
    module = timm.create_model(f"hf-hub:{repository}", pretrained=True, **sized).eval()
    shape = (3, model.side, model.side) if model.side else module.pretrained_cfg["input_size"]
    options = {"input_names": ["image"], "output_names": ["logits"], "external_data": False}
    if model.side:  # the form that the peers' converters know best
        options |= {"dynamo": False, "opset_version": OPSET}
    torch.onnx.export(module, (torch.zeros(1, *shape),), path, verbose=False, **options)


def download(repository: str, file: str, _: Model, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), path)


def _write_seeded(architecture: seeded.Architecture, seed: int, model: Model, path: Path) -> None:
    network = Network(np.random.default_rng(seed), model.draw(8, model.side))
    onnx.save(network.model(*architecture(network)), path)


def _adopt(source: Path, model: Model, path: Path) -> None:
    """With a fixed size, and an operator set that has a scale for each channel."""
    from onnxruntime.tools.onnx_model_utils import fix_output_shapes, make_input_shape_fixed

    adopted = onnx.version_converter.convert_version(onnx.load(source), 13)
    shape = [1, 3, model.side, model.side]
    make_input_shape_fixed(adopted.graph, adopted.graph.input[0].name, shape)
    fix_output_shapes(adopted)
    onnx.save(adopted, path)


def _quantize(model: Model, path: Path) -> None:
    """As ONNX Runtime's guide has it: QDQ, int8 throughout, and each tensor's whole range."""
    from onnxruntime.quantization import quant_pre_process, quantize_static

    prepared = path.with_suffix(".prepared.onnx")
    quant_pre_process(model.original.path, prepared, skip_symbolic_shape=True)
    ((name, runs),) = np.load(model.calibration).items()
    feeds = ({name: run} for run in runs)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantize_static(prepared, path, reader, per_channel=True)


def _timm(name: str, weights: str, side: int | None = None) -> Model:
    return Model(f"{name}_{side}" if side else name, partial(_export_timm, f"timm/{weights}"), side)


def _with_quantized(floats: list[Model]) -> list[Model]:
    quantized = (replace(x, name=f"{x.name}_int8", make=_quantize, original=x) for x in floats)
    return [*floats, *quantized]


FULL_SIZE = [
    _timm("mobilenet_v2", "mobilenetv2_100.ra_in1k"),
    _timm("resnet18", "resnet18.a1_in1k"),
]
"""Too slow to simulate often."""
ADOPTED = {
    "ppocr_v4_det.onnx": ("ppocr_det_160", 160, pictures.captioned),
    "yunet_f32.onnx": ("yunet_320", 320, pictures.pixels),
}
"""Public files that join the suite."""


def suite(folder: Path | None) -> list[Model]:
    """At sizes that take 5 to 50 million cycles. `folder` may hold files to adopt."""
    floats = [
        _timm("mobilenet_v2", "mobilenetv2_100.ra_in1k", 128),
        _timm("mobilenet_v3", "mobilenetv3_large_100.ra_in1k", 160),
        _timm("efficientnet_b0", "efficientnet_b0.ra_in1k", 128),
        _timm("regnet_y", "regnety_002.pycls_in1k", 160),
        _timm("resnet18", "resnet18.a1_in1k", 128),
        _timm("vit_tiny", "vit_tiny_patch16_224.augreg_in21k_ft_in1k", 112),
        Model("yolo_160", partial(_write_seeded, seeded.detector, 0), 160),
        Model("unet_128", partial(_write_seeded, seeded.unet, 0), 128),
    ]
    for file, (name, side, draw) in ADOPTED.items():
        if folder and (folder / file).exists():
            floats.append(Model(name, partial(_adopt, folder / file), side, draw))
    return _with_quantized(floats)


def fresh(seed: int) -> list[Model]:
    """One architecture of each kind, with sizes that are drawn from the seed."""
    sides = np.random.default_rng(seed).choice([96, 128, 160], len(seeded.FRESH))
    floats = [
        Model(f"fresh{seed}_{kind}", partial(_write_seeded, architecture, seed), int(side))
        for (kind, architecture), side in zip(seeded.FRESH.items(), sides, strict=True)
    ]
    return _with_quantized(floats)


def main() -> None:
    parser = argparse.ArgumentParser(description="Makes models, and prints their paths.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="all of them by default")
    parser.add_argument("--folder", type=Path, help="a folder of public models")
    parser.add_argument("--fresh", type=int, metavar="SEED", help="also this seed's models")
    given = parser.parse_args()
    drawn = [] if given.fresh is None else fresh(given.fresh)
    models = {model.name: model for model in (*suite(given.folder), *drawn, *FULL_SIZE)}
    if unknown := [name for name in given.names if name not in models]:
        parser.error(f"no model is called {unknown[0]}; accepted: {', '.join(models)}")
    for name in given.names or models:
        print(models[name].path, flush=True)


if __name__ == "__main__":
    main()
