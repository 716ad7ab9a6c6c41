"""Streams, on the simulated device. It runs queued work as late as it may, so a missing wait reads NaNs."""

import shlex
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import ferrule
from support import BUILD, assert_close

X = np.float32([1, 2, 3])

# Only a kernel gets to see a stream's handle.
REVEAL = r"""
#include <ferrule/ferrule.h>
#include <stdio.h>
static const frl_api* api;
static frl_error* run(void* data, const frl_call* call) {
  char text[32];
  snprintf(text, sizeof text, "stream %p", call->stream);
  return api->error_create(FRL_ERROR_FAILED, text, NULL);
}
static frl_error* create(const frl_api* table, frl_registrar* registrar, void** instance) {
  const frl_kernel_desc kernel = {sizeof kernel, .run = run, .device = "sim"}, *kernels = &kernel;
  const frl_op_desc op = {sizeof op, .name = "Neg", .flags = FRL_OP_ATTACH, .kernels = &kernels, .kernel_count = 1};
  return (api = table)->registrar_add_op(registrar, &op);
}
const frl_plugin_desc* frl_plugin_init(void) {
  static const frl_plugin_desc desc = {sizeof desc, .min_abi = 1, .name = "reveal", .create = create};
  return &desc;
}
"""


@pytest.fixture
def streams(context, tmp_path):
    """Two streams. Each is that of a cached op, which keeps it alive."""
    flags = shlex.split(subprocess.check_output(["pkg-config", "--cflags", "ferrule"], text=True))
    command = ["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", tmp_path / "reveal.so"]
    subprocess.run(command, input=REVEAL, text=True, check=True)
    context.load_plugin(BUILD / "tests" / "plugins" / "simulated.so")
    context.load_plugin(tmp_path / "reveal.so")
    with context.as_default():
        owners, handles = [on_device(lambda x: -x) for _ in range(2)], []
        for owner in owners:
            with pytest.raises(ferrule.FailedError, match="stream 0x") as raised:
                owner(X)
            handles.append(int(str(raised.value).split()[-1], 16))
        yield handles


def on_device(function):
    return ferrule.compile(ferrule.trace(function, X), device="sim")


def peek(array):
    """The contents as they are now."""
    return ferrule._native.from_capsule(ferrule.default_context(), array.__dlpack__(stream=-1)).numpy()


def test_a_run_on_a_stream_is_waited_for_only_when_its_result_leaves_the_stream(streams):
    double, x = on_device(lambda x: x + x), ferrule.Array(X).copy("sim")
    first = double(x, stream=streams[0])
    second = double(first, stream=streams[0])
    second.__dlpack__(stream=streams[0])
    assert np.isnan(peek(first)).all()
    second.__dlpack__(stream=streams[1])
    assert_close(peek(second), 4 * X)


@pytest.mark.parametrize("use", ["numpy", "operator", "run", "other_stream"])
def test_every_other_use_waits(streams, use):
    double, square = on_device(lambda x: x + x), on_device(lambda x: x * x)
    x = ferrule.Array(X).copy("sim")
    y = double(x, stream=streams[0])
    uses = {"numpy": lambda: y.numpy() ** 2, "operator": lambda: (y * y).numpy(), "run": lambda: square(y).numpy()}
    assert_close(uses.get(use, lambda: square(y, stream=streams[1]).numpy())(), 4 * X * X)


def test_a_producer_on_a_device_is_told_the_stream(streams):
    told = []

    class Producer:
        def __init__(self, array):
            self.array, self.__dlpack_device__ = array, array.__dlpack_device__

        def __dlpack__(self, stream=None, **options):
            told.append(stream)
            return self.array.__dlpack__(stream=stream, **options)

    double, x = on_device(lambda x: x + x), ferrule.Array(X).copy("sim")
    assert_close(double(Producer(x), stream=streams[0]).numpy(), 2 * X)
    assert_close(double(Producer(X), stream=streams[0]).numpy(), 2 * X)
    queued = double(x, stream=streams[1])
    assert_close(ferrule.from_dlpack(Producer(queued), stream=streams[1]).numpy(), 2 * X)
    assert told == [streams[0], None, streams[1]]


def test_an_array_that_is_given_as_out_waits_for_the_stream(streams):
    double, x, y = on_device(lambda x: x + x), ferrule.Array(X).copy("sim"), ferrule.Array(0 * X).copy("sim")
    double(x, out=y, stream=streams[0])
    assert_close(y.numpy(), 2 * X)


class TorchTensor:
    """Like a tensor on cuda:1: by default it does not synchronise, and it is exported only while its GPU is current."""

    is_cuda, device, current_device = True, "cuda:1", "cuda:0"

    def __dlpack_device__(self):
        return 2, 1

    def __dlpack__(self, *, stream=-1, max_version=None):
        if self.current_device != self.device:
            raise BufferError("the tensor is on another device than the current one")
        self.stream = stream
        return X.__dlpack__()


@pytest.mark.parametrize(("stream", "told"), [(None, None), (0, None), (64, 64)])
def test_a_pytorch_tensor_is_asked_on_its_own_gpu_and_always_for_a_stream(stream, told, monkeypatch):
    cuda = SimpleNamespace(device=lambda device: mock.patch.object(TorchTensor, "current_device", device))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=TorchTensor, cuda=cuda))
    assert_close(ferrule.from_dlpack(tensor := TorchTensor(), stream=stream).numpy(), X)
    assert (tensor.stream, tensor.current_device) == (told, "cuda:0")
