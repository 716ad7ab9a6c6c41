"""The plugin images against Pillow."""

import io

import numpy as np
import pytest
from PIL import Image

import ferrule
from image_cases import image_files
from support import assert_close, run_node

FILES = image_files()


def decode(file, **options):
    return run_node("ImageDecoder", np.frombuffer(file, np.uint8), **options)[0]


@pytest.mark.parametrize("name", FILES)
def test_each_format(name):
    expected = Image.open(io.BytesIO(FILES[name])).convert("RGB")
    assert_close(decode(FILES[name]), np.asarray(expected))
    assert_close(decode(FILES[name], pixel_format="BGR"), np.asarray(expected)[..., ::-1])
    assert_close(decode(FILES[name], pixel_format="Grayscale"), np.asarray(expected.convert("L"))[..., None])


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith("-RGB")])
def test_a_truncated_file_gives_an_empty_image_and_a_warning(name, caplog, capfd):
    assert decode(FILES[name][: len(FILES[name]) * 2 // 3]).shape == (0, 0, 3)
    assert "ImageDecoder gives an empty image for a" in caplog.text
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("file", [b"", b"GIF89a"])
def test_an_unknown_format_gives_an_empty_image(file, caplog):
    assert decode(file, pixel_format="Grayscale").shape == (0, 0, 1)
    assert "its format is unknown" in caplog.text


def test_the_memory_limit_stops_an_image_that_claims_to_be_huge():
    with pytest.raises(ferrule.OutOfMemoryError):
        decode(b"P5 30000 30000 255\n", context=ferrule.Context(memory_limit=1 << 20))
