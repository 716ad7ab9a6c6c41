import struct

import numpy as np
import pytest

import ferrule
from support import assert_close, run

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def read(files, data, **options):
    arrays = ferrule.load_arrays(data, format="mxnet_params", **({"context": files.context} | options))
    return {name: array.numpy() for name, array in arrays.items()}


@pytest.fixture
def mixed(files):
    """A file with a record of each layout."""
    dense = {f"v{version}": files.record(X, version) for version in range(4)}
    csr, rows = files.sparse_record((2, 3), X[1], [0, 1, 3], [2, 0, 1]), files.sparse_record((4, 3), X, [1, 3])
    return files.params(dense | {"csr": csr, "rows": rows})


def test_every_layout(files, mixed):
    arrays = read(files, mixed)
    sparse = [np.float32([[0, 0, 3], [4, 5, 0]]), np.float32([[0, 0, 0], X[0], [0, 0, 0], X[1]])]
    assert list(arrays) == ["v0", "v1", "v2", "v3", "csr", "rows"]
    assert_close(list(arrays.values()), [X] * 4 + sparse)


@pytest.mark.parametrize("dtype", ["float64", "float16", "uint8", "int32", "int8", "int64", "bool", "int16", "uint32"])
def test_dtypes(dtype, files):
    assert_close(read(files, files.params({"x": X.astype(dtype)}))["x"], X.astype(dtype))


def test_rank_0_is_a_scalar_in_v3_and_nothing_before(files):
    empty = {"v0": bytes(4), "v2": struct.pack("<Iii", 0xF993FAC9, 0, 0), "v3": struct.pack("<Iii", 0xF993FACA, 0, -1)}
    assert read(files, files.params(empty | {"scalar": files.record(np.array(7, np.int32), 3)})) == {"scalar": 7}


def test_every_truncation_is_corrupt(files, mixed):
    for size in range(len(mixed)):
        with pytest.raises(ferrule.CorruptError):
            read(files, mixed[:size])


def test_claims_are_checked_before_memory_is_taken(files, mixed, rng):
    context = ferrule.Context(memory_limit=2**16)
    context.load_plugin("mxnet")
    for dims in [(2**30, 3), (2**40, 2**40), (-1, 3)]:
        with pytest.raises(ferrule.CorruptError, match=r"array 0 of 1: .*(truncated|overflows|its shape is)"):
            read(files, files.params({"x": X}).replace(files.shape(X.shape), files.shape(dims)), context=context)
    refused = 0
    for _ in range(2000):
        damaged = np.frombuffer(mixed, np.uint8).copy()
        damaged[rng.integers(0, len(mixed), 2)] = rng.choice(list(b"\0\1\2\x7f\x80\xff"), 2)
        try:
            ferrule.load(damaged.tobytes(), format="mxnet_params", context=context)
        except ferrule.CorruptError:
            refused += 1
    assert refused > 500


def test_sparse_indices_are_checked(files):
    with pytest.raises(ferrule.CorruptError, match="row ids"):
        read(files, files.params({"rows": files.sparse_record((4, 3), X, [1, 4])}))


def test_an_empty_csr_matrix_cannot_claim_any_number_of_rows(files):
    def empty(rows):
        return files.params({"x": files.sparse_record((rows, 3), X[:0, 0], [], [])})

    assert_close(read(files, empty(2))["x"], np.zeros_like(X))
    with pytest.raises(ferrule.CorruptError, match="claims to have 1048577 rows"):
        read(files, empty(2**20 + 1))


def test_weights_of_mxnet_2_are_an_npz_file(files, tmp_path):
    sparse = {"b/data": X[1], "b/indptr": [0, 1, 3], "b/indices": [2, 0, 1], "b/shape": [2, 3], "b/format": b"csr"}
    with (tmp_path / "m-0000.params").open("wb") as file:
        np.savez(file, **{"arg:a": X}, **sparse)
    graph = files.load(files.symbol(("_npi_add", "sum", "a b", {})))
    assert_close(run(graph, {}), [X + np.float32([[0, 0, 3], [4, 5, 0]])])


class TestFindingWeights:
    @pytest.fixture
    def symbol(self, files):
        return files.symbol(("elemwise_add", "sum", "data fc_bias", {}))

    def bias(self, graph):
        return graph.value("fc_bias").constant.numpy().item()

    def save(self, files, name, bias):
        (files.folder / name).write_bytes(files.params({"arg:fc_bias": np.float32([bias])}))

    def test_the_one_with_its_prefix_is_taken(self, files, symbol):
        for number, name in enumerate(["m-0007.params", "m2-0000.params", "m-big-0000.params"]):
            self.save(files, name, number)
        assert self.bias(files.load(symbol)) == 0

    def test_a_lone_one_of_another_name_is_taken(self, files, symbol):
        self.save(files, "weights.params", 4)
        assert self.bias(files.load(symbol)) == 4

    def test_the_twin_that_macos_leaves_is_passed_over(self, files, symbol):
        self.save(files, "weights.params", 4)
        (files.folder / "._weights.params").write_bytes(b"\0\5\x16\7")
        assert self.bias(files.load(symbol)) == 4

    def test_names_may_be_in_capitals(self, files, symbol):
        self.save(files, "M-0001.PARAMS", 4)
        self.save(files, "OTHER-0001.PARAMS", 5)
        path = files.write(symbol).rename(files.folder / "M-SYMBOL.JSON")
        assert self.bias(ferrule.load(path, context=files.context)) == 4

    def test_several_are_listed(self, files, symbol):
        self.save(files, "m-0001.params", 1)
        self.save(files, "m-0002.params", 2)
        with pytest.raises(ferrule.NotFoundError, match=r"option params; beside it are m-0001.params, m-0002.params"):
            files.load(symbol)
        assert self.bias(files.load(symbol, params="m-0002.params")) == 2
        assert (
            self.bias(ferrule.load(symbol.encode(), params=files.folder / "m-0001.params", context=files.context)) == 1
        )

    def test_missing_weights_are_named(self, files, symbol):
        with pytest.raises(ferrule.NotFoundError, match=r'no .params file .* "fc_bias"'):
            files.load(symbol)
        with pytest.raises(ferrule.NotFoundError, match=r'm-0000.params" lacks "fc_bias"'):
            files.load(symbol, {"other": X})
        assert [value.name for value in files.load(symbol, dtypes={"fc_bias": "float32"}).inputs] == ["data", "fc_bias"]

    def test_a_symbol_is_not_its_own_weights(self, files, symbol):
        (files.folder / "m-0000.params").write_text(symbol)
        with pytest.raises(ferrule.CorruptError, match="does not start as MXNet's files of arrays do"):
            files.load(symbol)
