"""The options of a session and of a call. One that cannot change an answer is accepted, and kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from dnnlfuse.graph import Array
from dnnlfuse.onnxruntime.errors import refusal
from dnnlfuse.onnxruntime.values import OrtValue


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


_TO_SAVE = "Leave it out; `dnnlfuse convert` writes a file that loads faster"
# For each, the values that ask for nothing, and the way out.
_REFUSED_ENTRIES = {
    "session.load_model_format": (("", "ONNX"), "Load the .onnx file that the model was made from"),
    "session.model_external_initializers_file_folder_path": (("",), "Load the model by its path"),
    "ep.context_enable": (("", "0"), _TO_SAVE),
}


@dataclass(slots=True, eq=False)
class SessionOptions:
    """As in ONNX Runtime, setting an attribute that it lacks is an error."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _initializers: dict[str, Array] = field(default_factory=dict, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key in _REFUSED_ENTRIES and value not in _REFUSED_ENTRIES[key][0]:
            raise refusal(f"the session's entry {key}={value!r}", _REFUSED_ENTRIES[key][1])
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key, "SessionOptions")

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """A hint for speed, which plans do not need."""

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise refusal("register_custom_ops_library", "Supply each operator with dnnlfuse.register_operator")

    def add_external_initializers_from_files_in_memory(self, *_: object) -> NoReturn:
        raise refusal("add_external_initializers_from_files_in_memory", "Load the model by its path")


def check_honoured(options: SessionOptions) -> None:
    if options.enable_profiling:
        raise refusal("enable_profiling", "Leave it off, and run `dnnlfuse profile` on the model")
    if options.optimized_model_filepath:
        raise refusal("optimized_model_filepath", _TO_SAVE)


@dataclass(slots=True, eq=False)
class RunOptions:
    terminate: bool = False
    """A call that is under way when this is set runs to its end, and then fails."""
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key, "RunOptions")

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise refusal("add_active_adapter", "Feed the adapter's weights as inputs")


def _entry(entries: dict[str, str], key: str, owner: str) -> str:
    if key not in entries:
        raise RuntimeError(f"{owner} has no entry {key!r}")
    return entries[key]
