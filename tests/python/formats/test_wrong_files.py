"""A file is read by what it holds, and what a failed download leaves is named."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import onnx
import pytest

import ferrule
from support import assert_close, make_model, node, run

X = np.arange(1000, dtype=np.float32)
MODEL = make_model([node("Add", "x w", "y")], {"x": X}, "y", {"w": X})
BYTES = MODEL.SerializeToString()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"ab" * 32 + b"\nsize 4096\n"


def as_tar():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        (entry := tarfile.TarInfo("model.onnx")).size = len(BYTES)
        archive.addfile(entry, io.BytesIO(BYTES))
    return file.getvalue()


def as_zip():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("model.onnx", BYTES)
    return file.getvalue()


LEFT_BY_DOWNLOADS = {
    "Git LFS pointer.*git lfs pull": LFS_POINTER,
    "git-annex pointer": b"/annex/objects/SHA256E-s4096--abab.onnx\n",
    "HTML page": b"\n\n<!DOCTYPE html>\n<html lang=en><title>Sign in</title>",
    "HTML page; download": b"\xef\xbb\xbf<html><body>404</body></html>",
    "XML document": b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    'text that starts with "Entry not found"': b"Entry not found",
    "text that starts with .*Invalid username": b'{"error":"Invalid username or password."}\n',
    "nothing but zeros": bytes(5000),
    "empty": b"",
    "gzip file": gzip.compress(BYTES),
    "bzip2 file": bz2.compress(BYTES),
    "xz file": lzma.compress(BYTES),
    "tar archive": as_tar(),
    "zip archive": as_zip(),
}


@pytest.mark.parametrize("suffix", ["onnx", "pb", "ferrule", "json", "safetensors", "npy", "bin"])
@pytest.mark.parametrize("kind", LEFT_BY_DOWNLOADS)
def test_the_error_says_what_the_file_is(kind, suffix, tmp_path):
    (path := tmp_path / f"m.{suffix}").write_bytes(LEFT_BY_DOWNLOADS[kind])
    with pytest.raises(ferrule.CorruptError) as raised:
        ferrule.load(path)
    raised.value.args = (str(raised.value).replace(str(path), ""),)  # The path has the test's name in it.
    assert raised.match("empty|truncated" if kind == "empty" else kind)


def test_a_pointer_is_named_in_bytes_in_external_data_and_in_a_plugin(context, tmp_path):
    with pytest.raises(ferrule.CorruptError, match="Git LFS pointer"):
        ferrule.load(LFS_POINTER, format="onnx")
    ferrule.load(BYTES).save(tmp_path / "m.onnx", external_data_threshold=1)
    (tmp_path / "m.onnx.data").write_bytes(LFS_POINTER)
    with pytest.raises(ferrule.CorruptError, match=r'"m\.onnx\.data" is a Git LFS pointer'):
        ferrule.load(tmp_path / "m.onnx")
    with pytest.raises(ferrule.PluginError, match="Git LFS pointer"):
        context.load_plugin(tmp_path / "m.onnx.data")


@pytest.mark.parametrize("name", ["model.pb", "MODEL.PB", "model.npy", "model.json", "model"])
def test_a_model_loads_under_any_name(name, tmp_path):
    (tmp_path / name).write_bytes(BYTES)
    assert_close(run(tmp_path / name, {"x": X}), [2 * X])


@pytest.mark.parametrize("name", ["x.pb", "x.onnx"])
@pytest.mark.parametrize("shape", [(), (0,), (8,), (0x12 << 7,), (0x3A << 7, 2)])
def test_a_tensor_is_not_taken_for_a_model(shape, name, tmp_path):
    """The second byte of a long first dim can be the tag of a model's field."""
    array = np.ones(shape, np.int8)
    (tmp_path / name).write_bytes(onnx.numpy_helper.from_array(array, "x").SerializeToString())
    assert_close(ferrule.load_arrays(tmp_path / name)["x"].numpy(), array)
