"""`InferenceSession`: a model under ONNX Runtime's names."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dnnlfuse.errors import Error, did_you_mean, some_of, warn
from dnnlfuse.graph import Array
from dnnlfuse.loading import load
from dnnlfuse.model import program_of
from dnnlfuse.onnxruntime.binding import IOBinding
from dnnlfuse.onnxruntime.environment import CPU_PROVIDER, drawing
from dnnlfuse.onnxruntime.errors import Fail, InvalidArgument, NoSuchFile, as_onnxruntimes
from dnnlfuse.onnxruntime.options import RunOptions, SessionOptions, check_honoured
from dnnlfuse.onnxruntime.signature import ModelMetadata, NodeArg, Signature
from dnnlfuse.onnxruntime.values import OrtValue, type_name

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


class InferenceSession:
    """Threads may share one. It also opens a `.dnnlfuse` file, such as a quantized model."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """`kwargs` are ONNX Runtime's switches for its own optimizers and for falling back to the CPU."""
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        # Optimum, InsightFace and others read these private names of ONNX Runtime's.
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = options = SessionOptions() if sess_options is None else sess_options
        if not isinstance(options, SessionOptions):
            raise TypeError(
                f"sess_options must be dnnlfuse.onnxruntime's SessionOptions, not {type(options)}"
            )
        check_honoured(options)
        self.set_providers(providers, provider_options)
        if self._model_path is not None and not os.path.exists(self._model_path):  # noqa: PTH110
            raise NoSuchFile(f"there is no file {self._model_path}")
        threads = options.intra_op_num_threads if options.intra_op_num_threads > 0 else None
        try:
            self._network = load(path_or_bytes, options._initializers or None, threads=threads)
        except Error as error:
            raise as_onnxruntimes(error) from None
        self._signature = Signature(self._network, options._sizes)
        self._positions = {name: index for index, name in enumerate(self._network.output_names)}
        self._feed_checks = {item.name: _feed_check(item) for item in self.get_inputs()}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs or, without names, all of them."""
        positions = self._positions_of(output_names) if output_names else None
        for name, feed in input_feed.items():
            if check := self._feed_checks.get(name):
                check(feed)
        _stop_if_told(run_options)
        try:
            with drawing():
                results = self._network.run(input_feed)
        except Error as error:
            raise as_onnxruntimes(error) from None
        _stop_if_told(run_options)
        return results if positions is None else [results[position] for position in positions]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(
            map(OrtValue, InferenceSession.run(self, output_names, input_dict_ort_values, run_options))
        )

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(results, user_data, error)`. The error is empty if all went well."""
        feeds = dict(input_feed)

        def work() -> None:
            try:
                results, message = InferenceSession.run(self, output_names, feeds, run_options), ""
            except Exception as error:  # The caller waits for the callback, whatever happens.
                results, message = [], str(error) or repr(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(lambda names, feeds: InferenceSession.run(self, names, feeds, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return self._signature.inputs()

    def get_outputs(self) -> list[NodeArg]:
        return self._signature.outputs()

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._signature.overridable_initializers()

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(program_of(self._network).graph.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """As ONNX Runtime does with one that it lacks, this warns and uses the CPU."""
        listed = [providers] if isinstance(providers, str) else providers or ()
        names = [each if isinstance(each, str) else each[0] for each in listed]
        if others := [name for name in names if name != CPU_PROVIDER]:
            warn(f"dnnlfuse has no provider {some_of(others)}, so the model runs on the CPU.")

    def enable_fallback(self) -> None:
        """There is no other provider to fall back from."""

    disable_fallback = enable_fallback

    def end_profiling(self) -> str:
        """The profile's path, which is empty since profiling is off."""
        return ""

    def _positions_of(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise TypeError(f"output_names must be a list, as in [{names!r}], or None")
        try:
            return [self._positions[name] for name in names]
        except KeyError as error:
            known, name = list(self._positions), str(error.args[0])
            hint = f"its outputs are {some_of(known)}.{did_you_mean(name, known)}"
            raise InvalidArgument(f"the model has no output {name!r}; {hint}") from None


def _feed_check(item: NodeArg) -> Callable[[Any], None]:
    """A `Model` converts an array of another type, and may take another batch. ONNX Runtime refuses both."""
    expected, declared = item.type, item.shape
    fixed = [(axis, size) for axis, size in enumerate(declared) if isinstance(size, int)]

    def check(feed: Any) -> None:
        array = feed.numpy() if isinstance(feed, OrtValue) else feed
        if not isinstance(array, np.ndarray):
            return
        if (found := type_name(array.dtype)) != expected:
            raise InvalidArgument(
                f"input {item.name!r} is {found}, expected {expected}; convert it with astype"
            )
        shape = array.shape
        for axis, size in fixed:
            if len(shape) != len(declared) or shape[axis] != size:
                raise InvalidArgument(f"input {item.name!r} has shape {list(shape)}, expected {declared}")

    return check


def _stop_if_told(options: RunOptions | None) -> None:
    if options is not None and options.terminate:
        raise Fail("the call was stopped, since its RunOptions.terminate is set")
