"""Small valid files for each reader, for its fuzzer to start from."""

import io
import json
import math
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper, parser

import ferrule
from image_cases import image_files
from ml_cases import small_cases
from onnx_cases import Case, shipped_cases
from support import const, one_node

MAX_SIZE = 4096

# What the backend cases lack: chains that the passes fuse, open dims, functions, and old opsets.
MODELS = {
    """(float[n,2,h,w] x) => (y) <float[2,2,1,1] k = {1,2,3,4}, float[2] s = {1,2}> {
        c = Conv<pads=[1,1,1,1], strides=[1,1], dilations=[1,1], group=1>(x, k, s)
        b = BatchNormalization(c, s, s, s, s)  r = Relu(b)  d = Conv(r, k)  a = Add(d, r)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[0,0,1,1]>(a)  y = GlobalAveragePool(p) }""": 21,
    """(float[1,16,9,9] x) => (y) <int64[4] dense = {16,16,3,3}, int64[4] thin = {16,1,3,3}> {
        k = ConstantOfShape(dense)  t = ConstantOfShape(thin)  c = Conv<pads=[1,1,1,1]>(x, k)  r = HardSwish(c)
        d = Conv<group=16, pads=[1,1,1,1], strides=[2,2], dilations=[1,1]>(r, t)
        y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(d) }""": 21,
    """(float[b,t,2] x) => (y) <float[2,2] w = {1,2,3,4}, float[2] s = {1,2}, float half = {0.5}> {
        m = MatMul(x, w)  q = Add(m, s)  k = Transpose<perm=[0,2,1]>(x)  l = MatMul(q, k)  z = Mul(l, half)
        p = Softmax<axis=-1>(z)  v = MatMul(p, x)  a = Add(v, x)  n = LayerNormalization(a, s, s)  y = Gelu(n) }""": 21,
    """(float[n,m,4] x) => (c, y) <int64[1] first = {0}, int64[1] rest = {-1}, int64[1] two = {2}> {
        s = Shape(x)  n = Gather(s, first)  d = Mul(n, two)  to = Concat<axis=0>(d, rest)  r = Reshape(x, to)
        c = Slice(r, first, n, first, two)  t = Shape(r)  y = Expand(r, t) }""": 21,
    """(float[2,2] x) => (y) <int8[2,2] w = {1,2,3,4}, float s = {0.5}> {
        q, scale, zero = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, zero)  f = Cast<to=1>(i)
        both = Mul(scale, s)  y = Mul(f, both) }""": 21,
    """(float[2] x, bool go) => (y) { t = local.Twice<a=2.0>(x, go)  y = local.Twice<a=3.0>(t, go) }
        <domain: "local", opset_import: ["": 21]> Twice<a>(x, go) => (y) {
        y = If(go) <then_branch = a () => (t) { t = LeakyRelu<alpha: float=@a>(x) },
                    else_branch = b () => (e) { e = Concat<axis=0>(x, x) }> }""": 21,
    """(float[1,2,3,3] x) => (y) {
        p = Pad<pads=[0,0,1,1,0,0,1,1], value=1.0>(x)  u = Upsample<scales=[1.0,1.0,2.0,2.0]>(p)
        s = Slice<starts=[1], ends=[4], axes=[2]>(u)  m = Softmax<axis=1>(s)  a, b = Split<axis=1, split=[1,1]>(m)
        q = Squeeze<axes=[0]>(a)  c = Clip<min=0.0>(q)  y, i = TopK<k=2>(c) }""": 7,
}

ARRAYS: list[Any] = [
    np.arange(6, dtype=np.float32).reshape(2, 3),
    np.asfortranarray(np.arange(12, dtype=">i2").reshape(2, 3, 2)),
    np.array(True),
    np.zeros((0, 4), np.float16),
    np.array([["a", "ünï"], ["", "b"]]).T,
    np.array([b"a", b"\xff\xfe"]),
]


def with_constants(case: Case, fixed: Callable[[int, onnx.TensorProto], bool]) -> bytes:
    """A backend case in which some inputs are constants, so that the fuzzer can change their values."""
    changed = onnx.ModelProto.FromString(case.model.SerializeToString())
    tensors = {value.name for value in case.model.graph.input if value.type.HasField("tensor_type")}
    for i, (name, array) in enumerate(case.feeds.items()):
        if name in tensors and fixed(i, tensor := numpy_helper.from_array(array, name)):
            changed.graph.initializer.append(tensor)
    for value in changed.graph.output:
        value.ClearField("type")
    return bytes(changed.SerializeToString())


def plugin_of(case: Case) -> str | None:
    """The plugin whose ops the case needs."""
    ops = {case_node.domain or case_node.op_type for case_node in case.model.graph.node}
    owners = {"ai.onnx.ml": "ml", "ai.onnx.preview": "preview", "ai.onnx.preview.training": "preview"}
    owners |= {"RegexFullMatch": "regex", "ImageDecoder": "images"}
    return next((owners[op] for op in sorted(ops) if op in owners), None)


@cache
def onnx_models(variety: int) -> list[bytes]:
    """Of the backend cases that use the same ops, up to `variety`, preferring those with most attributes and inputs."""
    groups: dict[frozenset[str], list[Case]] = {}
    for case in shipped_cases():
        if "expanded" not in case.name and not plugin_of(case) and case.model.ByteSize() <= MAX_SIZE:
            groups.setdefault(frozenset(node.op_type for node in case.model.graph.node), []).append(case)

    files = []
    for text, opset in MODELS.items():
        header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> seed '
        files.append(parser.parse_model(header + text).SerializeToString())
    for group in groups.values():
        group.sort(key=lambda case: -sum(len(node.attribute) + len(node.input) for node in case.model.graph.node))
        for case in group[:: math.ceil(len(group) / variety)]:
            small = with_constants(case, lambda i, tensor: i > 0 and math.prod(tensor.dims) <= 64)
            integers = with_constants(case, lambda _, tensor: tensor.data_type == onnx.TensorProto.INT64)
            files += [integers, small][-variety:]
    return [file for file in dict.fromkeys(files) if len(file) <= MAX_SIZE]


def written(suffix: str, write: Callable[[Path], None]) -> Iterator[bytes]:
    """The file, unless Ferrule cannot make it."""
    with tempfile.TemporaryDirectory() as folder, suppress(ferrule.Error):
        write(path := Path(folder) / f"seed.{suffix}")
        yield path.read_bytes()


def converted_models(suffix: str, variety: int) -> Iterator[bytes]:
    def convert(model: bytes, path: Path) -> None:
        ferrule.load(model, format="onnx").save(path)

    for model in onnx_models(variety):
        yield from written(suffix, partial(convert, model))


def npy_files(_: int) -> Iterator[bytes]:
    for i, array in enumerate(ARRAYS):
        np.lib.format.write_array(file := io.BytesIO(), array, version=(1 + i // 4 + i // 5, 0))
        yield file.getvalue()


def npz_files(_: int) -> Iterator[bytes]:
    for save in (np.savez, np.savez_compressed):
        for arrays in (ARRAYS[:1], ARRAYS):
            save(file := io.BytesIO(), *arrays)
            yield file.getvalue()
    yield from written("npz", partial(ferrule.save_arrays, arrays={"x": ARRAYS[0]}))  # It has zip64's records.


def safetensors_files(_: int) -> Iterator[bytes]:
    for dtype, size in {"F32": 24, "BOOL": 6, "BF16": 12, "I64": 48, "F4": 3}.items():
        entries = {
            "__metadata__": {"format": "pt"},
            "w": {"dtype": dtype, "shape": [2, 3], "data_offsets": [1, 1 + size]},
            "b": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]},
            "none": {"dtype": "F64", "shape": [0, 4], "data_offsets": [0, 0]},
        }
        header = json.dumps(entries).encode()
        yield struct.pack("<Q", len(header)) + header + bytes(range(1 + size))


def pb_files(_: int) -> Iterator[bytes]:
    for array in (ARRAYS[0], ARRAYS[2], ARRAYS[3], ARRAYS[4]):
        yield numpy_helper.from_array(array, "x").SerializeToString()
    for dtype in (onnx.TensorProto.INT4, onnx.TensorProto.UINT32, onnx.TensorProto.DOUBLE):
        yield onnx.helper.make_tensor("x", dtype, [3], [1, 2, 3]).SerializeToString()


def mxnet_shape(*dims: int) -> bytes:
    return struct.pack(f"<i{len(dims)}q", len(dims), *dims)


def mxnet_record(*dims: int) -> bytes:
    elements = np.arange(math.prod(dims), dtype=np.float32) % 3
    return struct.pack("<Ii", 0xF993FAC9, 0) + mxnet_shape(*dims) + struct.pack("<3i", 1, 0, 0) + elements.tobytes()


def mxnet_params(records: dict[str, bytes]) -> bytes:
    count = struct.pack("<Q", len(records))
    names = b"".join(struct.pack("<Q", len(name)) + name.encode() for name in records)
    return struct.pack("<QQ", 0x112, 0) + count + b"".join(records.values()) + count + names


def mxnet_files(variety: int) -> Iterator[bytes]:
    """A symbol is followed by a NUL and its weights. Its first input is a weight too, or else has open dims."""
    on_cpu, indices = struct.pack("<3i", 1, 0, 0), struct.pack("<i", 6)
    oldest = struct.pack("<2I", 1, 2) + on_cpu + bytes(8)
    csr = struct.pack("<Ii", 0xF993FAC9, 2) + mxnet_shape(1) + mxnet_shape(1, 3) + on_cpu
    csr += indices + mxnet_shape(2) + indices + mxnet_shape(1) + struct.pack("<f3q", 5, 0, 1, 2)
    rows = struct.pack("<Ii", 0xF993FAC9, 1) + mxnet_shape(1, 1) + mxnet_shape(3, 1) + on_cpu
    rows += indices + mxnet_shape(1) + struct.pack("<fq", 5, 2)
    for record in (mxnet_record(2, 3), oldest, csr, rows):
        yield mxnet_params({"arg:w": record})

    for line in Path(__file__).with_name("mxnet_operators.txt").read_text().splitlines()[1:]:
        op, *words = line.split()
        shapes = {f"x{i}": json.loads(f"[{word}]") for i, word in enumerate(words) if "=" not in word}
        nodes: list[Any] = [
            {"op": "null", "name": x, "attrs": {"__shape__": str(shapes[x])}, "inputs": []} for x in shapes
        ]
        attrs = dict(word.split("=") for word in words if "=" in word)
        nodes.append({"op": op, "name": "y", "attrs": attrs, "inputs": [[i, 0, 0] for i in range(len(shapes))]})
        symbol = {"nodes": nodes, "heads": [[len(shapes), 0, 0]], "attrs": {"mxnet_version": ["int", 10901]}}
        for inputs in [(), ("x0",)][:variety]:
            weights = {x: mxnet_record(*dims) for x, dims in shapes.items() if x not in inputs}
            yield json.dumps(symbol).encode() + b"\0" + mxnet_params(weights)


def plugin_models(plugin: str, _: int) -> list[bytes]:
    """ONNX's cases for a plugin, and models of its other ops."""
    texts, x = const(np.array(["two words", "Größe, 1.5"], object)), ARRAYS[0]
    tokenizer = partial(one_node, "com.microsoft::Tokenizer", texts, mark=1, mincharnum=1, pad_value="#")
    others = {
        "contrib": contrib_models,
        "ml": lambda: small_cases().values(),
        "regex": lambda: [tokenizer(tokenexp=r"\w+|[^ ]{2,3}"), tokenizer(separators=[" ", "(?i)[,.]|ö"])],
        "ort_ops": lambda: [
            one_node("test.ort::Axpy", x, x, a=2.0),
            one_node("test.ort::SplitWords", texts, outputs=2),
            one_node("test.ort::WeightedSum", x, weights=[2.0], offset=np.float32([7]), outputs=2),
        ],
    }
    files = [
        with_constants(case, lambda *_: plugin == "regex") for case in shipped_cases() if plugin_of(case) == plugin
    ]
    files += [model.SerializeToString() for model, _ in others.get(plugin, list)()]
    return [file for file in files if len(file) <= MAX_SIZE]


def contrib_models() -> Iterator[tuple[onnx.ModelProto, Any]]:
    """One node for each line of contrib_operators.txt."""
    for line in Path(__file__).with_name("contrib_operators.txt").read_text().splitlines()[2:]:
        op, *words = line.split()
        attrs = {name: json.loads(value) for name, value in (word.split("=") for word in words if "=" in word)}
        yield one_node(
            op.replace("ms::", "com.microsoft::"), *(input_from(word) for word in words if "=" not in word), **attrs
        )


def input_from(word: str) -> Any:
    dtype, is_constant, numbers = word.partition(":") if ":" in word else word.partition("/")
    if word == "_":
        return None
    return (
        const(np.array(json.loads(numbers), dtype))
        if is_constant == ":"
        else np.zeros(json.loads(f"[{numbers}]"), dtype)
    )


# Each takes the variety: how many seeds to make at most for one op.
SEEDS: dict[str, Callable[[int], Iterator[bytes] | list[bytes]]] = {
    "onnx": onnx_models,
    "ferrule": partial(converted_models, "ferrule"),
    "json": partial(converted_models, "json"),
    "npy": npy_files,
    "npz": npz_files,
    "safetensors": safetensors_files,
    "pb": pb_files,
    "mxnet": mxnet_files,
    "images": lambda _: list(image_files().values()),
    **{name: partial(plugin_models, name) for name in ("contrib", "ml", "ort_ops", "preview", "regex")},
}
