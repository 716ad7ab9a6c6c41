"""Small files in each image format, for the tests of ImageDecoder and as seeds for its fuzzer."""

import io
import struct

import numpy as np
from PIL import Image


def encoded(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def bitmap(bits, compression, extra, rows, height=2):
    """A BMP file that is 5 pixels wide. `extra` is its palette or its masks."""
    header = struct.pack("<IiiHHI5I", 40, 5, height, 1, bits, compression, len(rows), 0, 0, 4 * (bits <= 8), 0)
    start = 14 + len(header) + len(extra)
    return b"BM" + struct.pack("<III", start + len(rows), 0, start) + header + extra + rows


def image_files():
    """By name. Pillow writes most of them, and the rest are forms that it only reads."""
    colour = Image.fromarray(np.random.default_rng(0).integers(0, 256, (7, 9, 4), np.uint8))
    modes = {
        "BMP": "1 L P RGB RGBA",
        "JPEG": "L RGB CMYK",
        "JPEG2000": "L RGB RGBA",
        "PNG": "1 L LA P RGB RGBA",
        "PPM": "1 L RGB",
        "TIFF": "1 L P RGB RGBA",
        "WEBP": "RGB RGBA",
    }
    files = {
        f"{name}-{mode}": encoded((colour.convert("RGB") if mode == "P" else colour).convert(mode), name)
        for name in modes
        for mode in modes[name].split()
    }
    rgb, palette = colour.convert("RGB"), bytes(range(7, 247, 15))
    return files | {
        "JPEG-progressive": encoded(rgb, "JPEG", progressive=True, subsampling=2),
        "JPEG2000-bare": encoded(rgb, "JPEG2000", no_jp2=True, tile_size=(4, 4)),
        "TIFF-lzw": encoded(rgb, "TIFF", compression="tiff_lzw"),
        "TIFF-deflate": encoded(rgb, "TIFF", compression="tiff_adobe_deflate"),
        "WEBP-lossless": encoded(rgb, "WEBP", lossless=True),
        "BMP-top-down": bitmap(24, 0, b"", bytes(range(32)), height=-2),
        "BMP-4-bits": bitmap(4, 0, palette, bytes([0x01, 0x23, 0x10, 0, 0x32, 0x10, 0x30, 0])),
        "BMP-fields": bitmap(16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), bytes(range(3, 243, 10))),
        "BMP-runs-8": bitmap(8, 1, palette, bytes([2, 1, 0, 3, 2, 3, 0, 0, 0, 0, 5, 2, 0, 1])),
        "BMP-runs-4": bitmap(4, 2, palette, bytes([5, 0x12, 0, 0, 0, 4, 0x32, 0x10, 1, 0x30, 0, 1])),
        "PBM-text": b"P1 # A comment\n3 2\n010\n1 1 0\n",
        "PGM-text": b"P2\r\n2 2\r\n15\r\n0 5\r\n10 15\r\n",
        "PPM-16-bits": b"P6 1 2 1000\n" + struct.pack(">6H", 0, 1, 499, 701, 999, 1000),
    }
