"""ONNX Runtime's session, on a cached op."""

from __future__ import annotations

import itertools
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import ferrule
from ferrule._files import Source
from ferrule._types import dtype_code
from ferrule.ort import errors
from ferrule.ort._binding import IOBinding
from ferrule.ort._descriptions import ModelMetadata, NodeArg, tensor_type
from ferrule.ort._loading import load_graph, translating_errors
from ferrule.ort._options import GraphOptimizationLevel, RunOptions, SessionOptions
from ferrule.ort._values import OrtValue

PROVIDER = "CPUExecutionProvider"
Feeds = Mapping[str, Any]

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Each session that is made after this draws the same series of random numbers."""
    global _seed
    _seed = seed


class InferenceSession:
    """A compiled model, which any number of threads may run at once."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_keywords: Any,
    ) -> None:
        """Loads and compiles an ONNX model, from a path or from bytes. A path may also name a .ferrule file."""
        self._options = options = sess_options or SessionOptions()
        self.set_providers(providers, provider_options)
        passes = [name for name in options._entries.get("ferrule.passes", "").split(";") if name]
        optimize = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        with translating_errors():
            graph = load_graph(path_or_bytes, options)
            self._op = ferrule.compile(graph, threads=options.intra_op_num_threads, passes=passes, optimize=optimize)
            if options.optimized_model_filepath:
                graph.optimize(passes, default_passes=optimize).save(options.optimized_model_filepath, format="onnx")
        self._inputs, self._defaults = graph.inputs, tuple(value._replace(constant=None) for value in graph.defaults)
        self._outputs = [NodeArg.of(value) for value in graph.outputs]
        self._positions = {name: i for i, name in enumerate(graph.output_names)}
        self._metadata = ModelMetadata(graph.metadata)
        self._seeds: Iterator[int | None] = (
            itertools.repeat(None) if _seed is None else itertools.count(_seed % 2**32 << 32)
        )
        self._profile = ferrule.Profile() if options.enable_profiling else None
        self._profile_lock, self._start_time = threading.Lock(), time.time_ns()
        # The usual outputs take a shorter way to NumPy.
        self._converters = [np.asarray if _is_plain(value) else _to_python for value in graph.outputs]

    def get_inputs(self) -> list[NodeArg]:
        """Describes the inputs that have no initializer."""
        return [NodeArg.of(value) for value in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        """Describes the outputs."""
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Describes the initializers that a run may replace by feeding them."""
        return [NodeArg.of(value) for value in self._defaults]

    def get_modelmeta(self) -> ModelMetadata:
        """Returns the model's metadata."""
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        """Returns the options that the session was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """Returns `["CPUExecutionProvider"]`."""
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Returns an empty dict of options for the CPU provider."""
        return {PROVIDER: {}}

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        """As in ONNX Runtime, a provider that is not available gives a warning, and the CPU runs the model."""
        for name in (provider if isinstance(provider, str) else provider[0] for provider in providers or ()):
            if name != PROVIDER:
                warnings.warn(
                    f"Specified provider '{name}' is not in available provider names: '{PROVIDER}'",
                    stacklevel=3,
                )

    def disable_fallback(self) -> None:
        """Does nothing, because there is no other provider to fall back on."""

    enable_fallback = disable_fallback  # This method does nothing either.

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feeds, run_options: RunOptions | None = None
    ) -> list[Any]:
        """Runs the model, and returns the named outputs as NumPy arrays. With no names, it returns all outputs."""
        outputs = self._run(input_feed, run_options, None)
        if not output_names:
            return [convert(output) for convert, output in zip(self._converters, outputs)]
        listed = list(outputs)
        return [self._converters[i](listed[i]) for i in map(self._position_of, output_names)]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Works as `run` does, but takes and returns `OrtValue`s."""
        feeds = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return [OrtValue(output) for output in self.run(output_names, feeds, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, and then calls `callback(outputs, user_data, error_message)` there."""

        def work() -> None:
            try:
                outputs = self.run(output_names, input_feed, run_options)
            except Exception as error:
                callback([], user_data, str(error))
            else:
                callback(outputs, user_data, "")

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        """Makes an empty `IOBinding`, for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Runs the model on the bound inputs, and leaves the bound outputs in `iobinding`."""
        targets = iobinding._targets
        positions = [self._position_of(name) for name in targets]
        outputs = self._run(iobinding._inputs, run_options, targets)
        iobinding._outputs = [OrtValue(self._converters[i](outputs[i])) for i in positions]

    def end_profiling(self) -> str:
        """Writes the profile in the Trace Event format, and returns its path."""
        with self._profile_lock:
            profile, self._profile = self._profile, None
        if profile is None:
            return ""
        path = f"{os.fspath(self._options.profile_file_prefix)}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        profile.save(path)
        return path

    def get_profiling_start_time_ns(self) -> int:
        """Returns the time at which the session was made, in nanoseconds since the epoch."""
        return self._start_time

    def _position_of(self, name: str) -> int:
        if name not in self._positions:
            raise errors.InvalidArgument(f"Invalid output name:{name}")
        return self._positions[name]

    def _run(self, feeds: Feeds, options: RunOptions | None, out: Any) -> ferrule.Outputs:
        token = options._token if options else None
        try:
            if self._profile is None:
                return self._op.run(feeds, out=out, seed=next(self._seeds), cancel=token)
            with self._profile_lock:
                return self._op.run(feeds, out=out, seed=next(self._seeds), cancel=token, profile=self._profile)
        except ferrule.CancelledError as error:
            raise errors.Fail("Exiting due to terminate flag being set to true.") from error
        except ferrule.Error as error:
            _check_feeds(feeds, self._inputs, self._defaults)
            raise (errors.NotImplemented if isinstance(error, ferrule.UnsupportedError) else errors.Fail)(
                str(error)
            ) from error


def _is_plain(value: ferrule.Value) -> bool:
    return (
        value.kind == "dense" and value.dtype is not None and value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1
    )


def _to_python(output: ferrule.Array) -> Any:
    return output.numpy()


def _check_feeds(feeds: Feeds, inputs: Sequence[ferrule.Value], defaults: Sequence[ferrule.Value]) -> None:
    """After a run has failed: if its inputs were the cause, this raises the error that ONNX Runtime has for that."""
    if missing := [x.name for x in inputs if x.name not in feeds and not x.kind.startswith("optional")]:
        raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feeds)}).")
    declared = {value.name: value for value in (*inputs, *defaults)}
    for name, given in feeds.items():
        if name not in declared:
            raise errors.InvalidArgument(f"Invalid input name: {name}")
        if declared[name].kind == "dense" and isinstance(given, np.ndarray):
            _check_tensor(given, declared[name])


def _check_tensor(given: Any, declared: ferrule.Value) -> None:
    name, shape, advice = declared.name, declared.shape, "Please fix either the inputs/outputs or the model."
    actual, expected = tensor_type(dtype_code(given.dtype)), tensor_type(declared.dtype_code)
    if actual != expected:
        raise errors.InvalidArgument(f"Unexpected input data type. Actual: ({actual}) , expected: ({expected})")
    if shape is not None and given.ndim != len(shape):
        raise errors.InvalidArgument(
            f"Invalid rank for input: {name} Got: {given.ndim} Expected: {len(shape)} {advice}"
        )
    sizes = enumerate(zip(given.shape, shape or ()))
    if wrong := [f" index: {i} Got: {a} Expected: {b}\n" for i, (a, b) in sizes if isinstance(b, int) and a != b]:
        raise errors.InvalidArgument(
            f"Got invalid dimensions for input: {name} for the following indices\n{''.join(wrong)} {advice}"
        )
