"""The cases of `--large`: calls of libraries that have run-time sizes or state."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.models import exports, pictures, zoo
from benchmarks.models.subject import Subject
from benchmarks.peers.files import ModelFile
from tilewright.measure.verify.runtimes import open_runtime

_QUANTIZED_SPREAD = 1.2

_Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Call(Subject):
    """Cases with the same file and options share a library."""

    options: tuple[str, ...] = ()
    arrays: _Arrays = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    """The model's, less its state."""
    shared: Mapping[str, str] = field(default_factory=dict)
    """The inputs whose buffers ONNX Runtime can also use for outputs."""
    earlier: _Arrays = field(default_factory=dict)
    """The inputs of the run that fills those."""
    is_slow_to_model: bool = False

    def title(self, precision: str) -> str:
        return self.name

    @property
    def build_options(self) -> list[str]:
        return list(self.options)

    @property
    def is_float(self) -> bool:
        return self.original is None

    @cached_property
    def inputs(self) -> _Arrays:
        """A cache is what the float model makes of the earlier inputs: noise would derail it."""
        if not self.earlier:
            return self.arrays
        found = self._results(self.original.path, self.earlier)
        return self.arrays | {past: found[present] for past, present in self.shared.items()}

    @property
    def for_peers(self) -> ModelFile:
        return ModelFile(self.path, self.inputs, self.outputs, shared=self.shared)

    def accepts(
        self, outputs: Sequence[np.ndarray], from_peer: bool = False, is_half: bool = False
    ) -> bool:
        """A quantized model must stay about as near its float original as its own runtime does."""
        if self.is_float or from_peer:
            return super().accepts(outputs, from_peer, is_half)
        return self.error(outputs) <= _QUANTIZED_SPREAD * self.error(self.expected)

    @staticmethod
    def _results(path: Path, inputs: _Arrays) -> _Arrays:
        names = [x.name for x in onnx.load(path, load_external_data=False).graph.output]
        return dict(
            zip(names, open_runtime(path, [*inputs], {})([*inputs.values()])[1], strict=True)
        )

    def _run(self, path: Path) -> list[np.ndarray]:
        found = self._results(path, self.inputs)
        return [found[name] for name in self.outputs]


def _call(model: zoo.Model | Path, case: str, options: str, arrays: _Arrays, **keys: Any) -> Call:  # noqa: ANN401
    source = {"file": model} if isinstance(model, Path) else {"model": model}
    name = model.stem if isinstance(model, Path) else model.name
    return Call(f"{name} {case}", options=tuple(options.split()), arrays=arrays, **source, **keys)


def _with_fixed(call: Call) -> Call:
    """To be timed beside a library for its shapes alone."""
    shapes = (f"--input={name}={'x'.join(map(str, x.shape))}" for name, x in call.arrays.items())
    return replace(call, fixed=replace(call, options=tuple(shapes)))


def _ids(count: int) -> np.ndarray:
    return np.random.default_rng(count).integers(1000, 20000, (1, count))


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(0, 0.3, shape).astype(np.float32)


def _minilm() -> Iterator[Call]:
    for model in exports.MINILM, exports.MINILM_INT8, exports.MINILM_INT4:
        for n in 8, 16, 50, 128, 256:
            ones = np.ones((1, n), np.int64)
            arrays = {"input_ids": _ids(n), "attention_mask": ones, "token_type_ids": 0 * ones}
            keys = {"outputs": ("last_hidden_state",), "is_slow_to_model": n > 50}
            call = _call(model, f"{n} tokens", "--range=sequence_length=1..256", arrays, **keys)
            yield _with_fixed(call) if n in (16, 128) else call


def _smollm2() -> Iterator[Call]:
    options = (
        "--range=sequence_length=1..128 --range=past_sequence_length=0..896 "
        "--range=total_sequence_length=past_sequence_length+sequence_length "
        "--range=kv_cache_dim=64 --state=past_key_values.*=present.*"
    )
    caches = [f"{layer}.{kind}" for layer in range(30) for kind in ("key", "value")]
    shared = {f"past_key_values.{name}": f"present.{name}" for name in caches}

    def inputs(past: int, new: int) -> _Arrays:
        ids = _ids(1024)[:, past : past + new]
        mask, empty = np.ones((1, past + new), np.int64), np.zeros((1, 3, 0, 64), np.float32)
        return {"input_ids": ids, "attention_mask": mask} | dict.fromkeys(shared, empty)

    for past, new in (0, 16), (0, 128), (32, 1), (512, 1):
        case = f"step after {past} tokens" if past else f"prompt of {new} tokens"
        keys = {"outputs": ("logits",), "shared": shared, "is_slow_to_model": new > 16}
        keys |= {"earlier": inputs(0, past)} if past else {}
        yield _call(exports.SMOLLM2_INT4, case, options, inputs(past, new), **keys)


def _speech() -> Iterator[Call]:
    arrays = {"input_features": _noise(1, 80, 3000)}
    yield _call(exports.WHISPER_ENCODER, "30 s", "", arrays, outputs=("last_hidden_state",))

    arrays = {"input_ids": _ids(1)}
    for layer, kind in np.ndindex(4, 2):
        for side, length in ("decoder", 20), ("encoder", 1500):
            name = f"past_key_values.{layer}.{side}.{('key', 'value')[kind]}"
            arrays[name] = _noise(1, 6, length, 64)
    options = (
        "--range=decoder_sequence_length=1 --range=past_decoder_sequence_length=1..447 "
        "--range=encoder_sequence_length=1500 "
        "--state=past_key_values.*.decoder.*=present.*.decoder.*"
    )
    yield _call(exports.WHISPER_DECODER, "step", options, arrays, outputs=("logits",))

    for seconds in 1, 5:
        arrays = {"input_values": _noise(1, 16000 * seconds)}
        options = "--range=sequence_length=4000..160000"
        keys = {"outputs": ("logits",), "is_slow_to_model": seconds > 1}
        yield _call(exports.WAV2VEC2, f"{seconds} s", options, arrays, **keys)


def _voice() -> Iterator[Call]:
    """With its noise scales at 0, so that both sides make the same sound."""
    ids = np.zeros((1, 60), np.int64)  # a blank follows each phoneme
    ids[:, ::2] = _ids(30) % 40 + 14
    arrays = {"input": ids, "input_lengths": np.array([60]), "scales": np.float32([0, 1, 0])}
    options = "--range=phonemes=1..256 --range=length=1..1024 --fix=random_seed=0"
    yield _call(exports.PIPER, "30 phonemes", options, arrays, outputs=("output",))


def _streaming(folder: Path | None) -> Iterator[Call]:
    if folder and (file := folder / "silero_vad.onnx").exists():
        arrays = {"input": _noise(1, 576), "state": _noise(2, 1, 128), "sr": np.array(16000)}
        options = "--input=input=1x576 --input=state=2x1x128 --state=state=stateN"
        yield _call(file, "frame", options, arrays, outputs=("output",))


def _vision(folder: Path | None) -> Iterator[Call]:
    for model, side, outputs in (
        (exports.DINOV2, 224, ("last_hidden_state",)),
        (exports.DETR, 480, ("logits", "pred_boxes")),
    ):
        arrays = {"pixel_values": pictures.normalised(1, side)[0]}
        options = f"--input=pixel_values=1x3x{side}x{side}"
        keys = {"outputs": outputs, "is_slow_to_model": side > 224}
        yield _call(model, f"{side}×{side}", options, arrays, **keys)
    if folder and (file := folder / "ppocr_v4_det.onnx").exists():
        for side in 96, 320, 960:
            arrays = {"x": pictures.captioned(1, side)[0]}
            options = "--input=x=1x3xhxw --range=h=96..960 --range=w=96..960"
            keys = {"outputs": ("sigmoid_0.tmp_0",), "is_slow_to_model": side > 320}
            yield _with_fixed(_call(file, f"{side}×{side}", options, arrays, **keys))


def calls(folder: Path | None) -> list[Call]:
    return [*_minilm(), *_smollm2(), *_speech(), *_voice(), *_streaming(folder), *_vision(folder)]
