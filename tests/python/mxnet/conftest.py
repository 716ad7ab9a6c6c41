import json
import struct

import numpy as np
import pytest

import ferrule

DTYPES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool", "int16", "uint16", "uint32"]


class Files:
    """Writes MXNet's files without MXNet."""

    def __init__(self, folder, context):
        self.folder, self.context = folder, context

    @staticmethod
    def shape(dims):
        return struct.pack(f"<i{len(dims)}q", len(dims), *dims)

    @classmethod
    def record(cls, array, version=2):
        header = {
            0: struct.pack(f"<{1 + array.ndim}I", array.ndim, *array.shape),
            1: struct.pack("<I", 0xF993FAC8) + cls.shape(array.shape),
            2: struct.pack("<Ii", 0xF993FAC9, 0) + cls.shape(array.shape),
            3: struct.pack("<Ii", 0xF993FACA, 0) + cls.shape(array.shape),
        }[version]
        return header + struct.pack("<3i", 1, 0, DTYPES.index(array.dtype.name)) + array.tobytes()

    @classmethod
    def sparse_record(cls, shape, values, *indices):
        """One array of indices makes it row-sparse, and two make it CSR."""
        indices = [np.array(part, np.int64) for part in indices]
        header = struct.pack("<Ii", 0xF993FAC9, len(indices)) + cls.shape(values.shape) + cls.shape(shape)
        header += struct.pack("<3i", 1, 0, 0) + b"".join(struct.pack("<i", 6) + cls.shape(i.shape) for i in indices)
        return header + b"".join(part.tobytes() for part in (values, *indices))

    @classmethod
    def params(cls, arrays):
        """From names to arrays or records."""
        records = [array if isinstance(array, bytes) else cls.record(array) for array in arrays.values()]
        names = [struct.pack("<Q", len(name)) + name.encode() for name in arrays]
        count = struct.pack("<Q", len(arrays))
        return struct.pack("<QQ", 0x112, 0) + count + b"".join(records) + count + b"".join(names)

    @staticmethod
    def symbol(*nodes, heads=None, version=10901, section="attrs"):
        """A node is (op, name, inputs, attributes). An input is NAME or NAME:OUTPUT; a new name is a variable."""
        listed = []

        def entry(text):
            name, _, output = text.partition(":")
            if name not in (node["name"] for node in listed):
                listed.append({"op": "null", "name": name, "inputs": []})
            return [[node["name"] for node in listed].index(name), int(output or 0)] + [0] * bool(version)

        for op, name, inputs, attrs in nodes:
            entries, settings = [entry(text) for text in inputs.split()], {k: str(v) for k, v in attrs.items()}
            listed.append({"op": op, "name": name, section: settings, "inputs": entries})
        document = {"nodes": listed, "heads": [entry(text) for text in (heads or nodes[-1][1]).split()]}
        document["arg_nodes"] = [i for i, node in enumerate(listed) if node["op"] == "null"]
        return json.dumps(document | ({"attrs": {"mxnet_version": ["int", version]}} if version else {}))

    def write(self, symbol, weights=None):
        if weights is not None:
            (self.folder / "m-0000.params").write_bytes(self.params(weights))
        (self.folder / "m-symbol.json").write_text(symbol)
        return self.folder / "m-symbol.json"

    def load(self, symbol, weights=None, **options):
        return ferrule.load(self.write(symbol, weights), context=self.context, **options)


@pytest.fixture
def files(context, tmp_path):
    context.load_plugin("mxnet")
    return Files(tmp_path, context)
