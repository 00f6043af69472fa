"""Serving executors that have no gradients, and through them `Module` and `Symbol.eval`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dnnlfuse.backends import BACKEND_VARIABLE
from dnnlfuse.model import Model
from dnnlfuse.mxnet import selection
from dnnlfuse.mxnet.arrays import NDArray, overwrite
from dnnlfuse.mxnet.cached_op import ServedOp
from dnnlfuse.mxnet.library import IS_VERSION_1, mx, wrap
from dnnlfuse.mxnet.server import Server
from dnnlfuse.mxnet.sharing import shared_graph

_SERVER, _BOUND = "_dnnlfuse_server", "_dnnlfuse_bound_arrays"  # Kept on the executor.
_environment_lock = threading.RLock()


def patch() -> None:
    if IS_VERSION_1:
        wrap(mx.sym.Symbol, "bind", _bind)
        wrap(mx.sym.Symbol, "simple_bind", _bind)
        wrap(mx.executor.Executor, "reshape", _reshape)
        wrap(mx.executor.Executor, "forward", _forward)
    else:
        wrap(mx.executor.Executor, "__init__", _initialize)


def model_of(owner: Any) -> Model | None:
    owner = getattr(owner, "_curr_module", owner)  # A BucketingModule.
    executor = group.execs[0] if (group := getattr(owner, "_exec_group", None)) else owner
    server: Server | None = getattr(executor, _SERVER, None)
    if not server or getattr(executor, "_monitor_callback", None):
        return None
    arrays = _arrays(executor)
    return server.model(arrays, [np.dtype(getattr(arrays[at], "dtype", np.float32)) for at in server.inputs])


def _serve(executor: Any, symbol: Any, names: Sequence[str]) -> Server | None:
    if len(set(names)) < len(names):  # Two variables of one name, which may hold different values.
        return None
    graph = shared_graph(symbol)
    inputs = [at for at, name in enumerate(names) if name not in graph.symbol.likely_parameters]
    server = Server(graph, names, inputs)
    setattr(executor, _SERVER, server)
    return server


def _arrays(executor: Any) -> list[NDArray]:
    """MXNet 1 goes on with the arrays that were bound, whatever is later put in `arg_arrays`."""
    arrays: list[NDArray] = getattr(executor, _BOUND) if IS_VERSION_1 else executor._args
    return arrays


def _initialize(original: Any, executor: Any, sym: Any, *args: Any, **kwargs: Any) -> None:
    """MXNet 2 runs an executor on a CachedOp, and records even where there is no gradient to compute."""
    original(executor, sym, *args, **kwargs)
    may_get_gradients = executor._args_grad or any(array is None for array in executor._args)
    if (executor._requires_grad and may_get_gradients) or not selection.is_chosen_for(sym):
        return
    if server := _serve(executor, sym, executor._input_names):
        executor._cached_op = ServedOp(executor._cached_op, server, has_gradients=False)


def _bind(original: Any, symbol: Any, *args: Any, **kwargs: Any) -> Any:
    is_chosen = selection.is_chosen_for(symbol)
    with _backend_for_mxnet(is_chosen):
        executor = original(symbol, *args, **kwargs)
    has_gradients = any(array is not None for array in executor.grad_arrays or ())
    if is_chosen and not has_gradients and not executor._group2ctx:
        _serve(executor, symbol, symbol.list_arguments() + symbol.list_auxiliary_states())
        setattr(executor, _BOUND, [*executor.arg_arrays, *executor.aux_arrays])
    return executor


def _reshape(original: Any, executor: Any, *args: Any, **kwargs: Any) -> Any:
    server = getattr(executor, _SERVER, None)
    with _backend_for_mxnet(bool(server)):
        reshaped = original(executor, *args, **kwargs)
    if server:
        setattr(reshaped, _SERVER, server)  # The model takes any shapes, so it is shared.
        # An array that keeps its shape keeps its memory, and under its old handle it needs no comparing.
        pairs = zip(_arrays(executor), [*reshaped.arg_arrays, *reshaped.aux_arrays], strict=True)
        setattr(reshaped, _BOUND, [old if old.shape == new.shape else new for old, new in pairs])
    return reshaped


def _forward(original: Any, executor: Any, is_train: bool = False, **feeds: Any) -> Any:
    server = getattr(executor, _SERVER, None)
    if not server or is_train or executor._monitor_callback or not _fit(executor, feeds):
        return original(executor, is_train, **feeds)
    for name, feed in feeds.items():
        executor.arg_dict[name][:] = feed
    executor.outputs = executor._get_outputs()  # A new list, since the caller may have changed the last.
    results = server.run(_arrays(executor), executor.outputs)
    # An output whose shape depends on values has no room until MXNet itself has run.
    if results is None or [r.shape for r in results] != [output.shape for output in executor.outputs]:
        return original(executor, is_train)
    for output, result in zip(executor.outputs, results, strict=True):
        overwrite(output, result)  # Module hands out these very arrays.
    return executor.outputs


def _fit(executor: Any, feeds: dict[str, Any]) -> bool:
    return all(
        isinstance(feed, mx.nd.NDArray | np.ndarray)
        and name in executor.arg_dict
        and feed.shape == executor.arg_dict[name].shape
        for name, feed in feeds.items()
    )


@contextmanager
def _backend_for_mxnet(is_chosen: bool) -> Iterator[None]:
    """MXNet 1 reads the variable in C++ as it binds, and raises on our name. `os.environ` is left alone.

    What we hand back runs unfused, because MXNet's fused layers miss changes to their weights.
    """
    if not (is_chosen or selection.is_chosen_for_program()):
        yield
        return
    with _environment_lock:
        _tell_c("NONE" if is_chosen else None)
        try:
            yield
        finally:
            _tell_c(os.environ.get(BACKEND_VARIABLE))


def _tell_c(backend: str | None) -> None:
    if backend is None:
        os.unsetenv(BACKEND_VARIABLE)
    else:
        os.putenv(BACKEND_VARIABLE, backend)
