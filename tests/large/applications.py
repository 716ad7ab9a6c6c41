"""Ordinary uses of packages that are built on ONNX Runtime. As a program, it runs one and pickles the result."""

import pickle
import sys
from pathlib import Path

import numpy as np


def speak():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", file) for file in (name, f"{name}.json")))
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return [
        chunk.audio_float_array for chunk in voice.synthesize("A ferrule is a ring. It holds a brush.", without_noise)
    ]


def identify():
    from magika import Magika

    root = Path(__file__).parents[2]
    results = Magika().identify_paths(
        [root / name for name in ("README.md", "dev", "pyproject.toml", "bench/pairs.py")]
    )
    return [np.array([result.output.label for result in results]), np.array([result.score for result in results])]


def read():
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    image = Image.new("RGB", (640, 200), "white")
    ImageDraw.Draw(image).multiline_text((20, 20), "Invoice 2041\nTotal due: 17.50", "black", font_size=48, spacing=30)
    result = RapidOCR()(np.array(image))
    return [np.array(result.txts), np.array(result.scores), result.boxes]


def embed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=384)
    return list(TextEmbedding(name).embed(["A ferrule is a ring.", "Größe", "word " * 50]))


if __name__ == "__main__":
    application, runtime, path = sys.argv[1:]
    if runtime == "ferrule":
        import ferrule.ort

        ferrule.ort.install()
    Path(path).write_bytes(pickle.dumps(globals()[application]()))
    assert ("libferrule.so" in (loaded := Path("/proc/self/maps").read_text())) == (runtime == "ferrule")
    assert ("onnxruntime_pybind11" in loaded) == (runtime != "ferrule")
