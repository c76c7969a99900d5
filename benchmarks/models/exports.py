"""Text, speech and large vision models, as their usual exporters write them.

The two exporters may need different releases of `transformers`. Like the zoo, this does not import
Tilewright, so each model can be made in an environment of its own.
"""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import onnx

from benchmarks.models.zoo import Model, download

_MINILM = "Xenova/all-MiniLM-L6-v2"


def _run(module: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True)


def _by_optimum(repository: str, task: str, file: str, _: Model, path: Path) -> None:
    folder = path.with_suffix("")
    _run("optimum.exporters.onnx", "-m", repository, "--task", task, "--no-post-process", folder)
    shutil.move(folder / f"{file}.onnx", path)


def _by_model_builder(precision: str, _: Model, path: Path) -> None:
    """Its weights are moved into the file, as the emulated peers take only one."""
    folder = path.with_suffix("")
    options = "-p", precision, "-e", "cpu", "-o", folder, "-c", folder / "cache"
    repository, anonymous = "HuggingFaceTB/SmolLM2-135M-Instruct", "hf_token=false"
    _run(
        "onnxruntime_genai.models.builder", "-m", repository, *options, "--extra_options", anonymous
    )
    onnx.save(onnx.load(folder / "model.onnx"), path)


def _to_int4(model: Model, path: Path) -> None:
    """Accuracy level 4 lets both sides quantize the activations, as the model builder's does."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    assert model.original
    wide = onnx.load(model.original.path)
    quantizer = MatMulNBitsQuantizer(wide, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path), use_external_data_format=False)


def _exported(name: str, repository: str, task: str, file: str = "model") -> Model:
    return Model(name, partial(_by_optimum, repository, task, file))


MINILM = Model("minilm", partial(download, _MINILM, "onnx/model.onnx"))
MINILM_INT8 = Model(
    "minilm_int8", partial(download, _MINILM, "onnx/model_quantized.onnx"), original=MINILM
)
MINILM_INT4 = Model("minilm_int4", _to_int4, original=MINILM)
SMOLLM2 = Model("smollm2", partial(_by_model_builder, "fp32"))
SMOLLM2_INT4 = Model("smollm2_int4", partial(_by_model_builder, "int4"), original=SMOLLM2)

_WHISPER = "openai/whisper-tiny", "automatic-speech-recognition-with-past"
WHISPER_ENCODER = _exported("whisper_encoder", *_WHISPER, "encoder_model")
WHISPER_DECODER = _exported("whisper_decoder", *_WHISPER, "decoder_with_past_model")
WAV2VEC2 = _exported("wav2vec2", "facebook/wav2vec2-base-960h", "automatic-speech-recognition")
DINOV2 = _exported("dinov2", "facebook/dinov2-small", "feature-extraction")
DETR = _exported("detr", "facebook/detr-resnet-50", "object-detection")
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PIPER = Model("piper", partial(download, "rhasspy/piper-voices", _VOICE))

if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(globals()[name.upper()].path)
