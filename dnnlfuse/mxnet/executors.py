"""Serving executors, and through them `Module` and `Symbol.eval`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dnnlfuse.backends import BACKEND_VARIABLE
from dnnlfuse.model import Model
from dnnlfuse.mxnet import launch, selection
from dnnlfuse.mxnet.arrays import NDArray, device_of, new_array, overwrite, shape_if_known
from dnnlfuse.mxnet.cached_op import ServedOp
from dnnlfuse.mxnet.library import IS_VERSION_1, mx, wrap
from dnnlfuse.mxnet.server import MONITORED, Declined, Server
from dnnlfuse.mxnet.sharing import shared_graph

# Kept on the executor.
_SERVER, _BOUND, _OWES_FORWARD = "_dnnlfuse_server", "_dnnlfuse_bound_arrays", "_dnnlfuse_owes_forward"
_environment_lock = threading.RLock()


def patch() -> None:
    if IS_VERSION_1:
        wrap(mx.sym.Symbol, "bind", _bind)
        wrap(mx.sym.Symbol, "simple_bind", _bind)
        wrap(mx.executor.Executor, "reshape", _reshape)
        wrap(mx.executor.Executor, "forward", _forward)
    else:
        wrap(mx.executor.Executor, "__init__", _initialize)
    wrap(mx.executor.Executor, "backward", _backward)


def model_of(owner: Any) -> Model | None:
    owner = getattr(owner, "_curr_module", owner)  # A BucketingModule.
    executor = group.execs[0] if (group := getattr(owner, "_exec_group", None)) else owner
    server: Server | None = getattr(executor, _SERVER, None)
    if not server or getattr(executor, "_monitor_callback", None):
        return None
    arrays = _arrays(executor)
    return server.model(arrays, [np.dtype(getattr(arrays[at], "dtype", np.float32)) for at in server.inputs])


def _serve(
    executor: Any, symbol: Any, names: Sequence[str], objection: str | None, has_gradients: bool
) -> Server:
    graph = shared_graph(symbol)
    if len(set(names)) < len(names):
        objection = "two of its variables have one name, and may hold different values"
    elif getattr(executor, "_group2ctx", None):
        objection = "group2ctx spreads it over devices"
    elif has_gradients and graph.symbol.draws_random_numbers:
        objection = "a later backward would need the same random numbers; bind it without gradients"
    inputs = [at for at, name in enumerate(names) if name not in graph.symbol.likely_parameters]
    server = Server(graph, names, inputs, objection)
    setattr(executor, _SERVER, server)
    return server


def _arrays(executor: Any) -> list[NDArray]:
    """MXNet 1 goes on with the arrays that were bound, whatever is later put in `arg_arrays`."""
    arrays: list[NDArray] = getattr(executor, _BOUND) if IS_VERSION_1 else executor._args
    return arrays


def _initialize(original: Any, executor: Any, sym: Any, *args: Any, **kwargs: Any) -> None:
    """MXNet 2 runs an executor on a CachedOp, and records even where there is no gradient to compute."""
    original(executor, sym, *args, **kwargs)
    if choice := selection.choice_for(sym):
        may_get_gradients = executor._args_grad or any(array is None for array in executor._args)
        has_gradients = bool(executor._requires_grad and may_get_gradients)
        server = _serve(executor, sym, executor._input_names, choice.objection, has_gradients)
        executor._cached_op = ServedOp(executor._cached_op, server, heeds_recording=False)


def _bind(original: Any, symbol: Any, *args: Any, **kwargs: Any) -> Any:
    choice = selection.choice_for(symbol)
    with _backend_for_mxnet(bool(choice and not choice.objection)):
        executor = original(symbol, *args, **kwargs)
    if choice:
        names = symbol.list_arguments() + symbol.list_auxiliary_states()
        has_gradients = any(array is not None for array in executor.grad_arrays or ())
        _serve(executor, symbol, names, choice.objection, has_gradients)
        setattr(executor, _BOUND, [*executor.arg_arrays, *executor.aux_arrays])
    return executor


def _reshape(original: Any, executor: Any, *args: Any, **kwargs: Any) -> Any:
    server = getattr(executor, _SERVER, None)
    with _backend_for_mxnet(bool(server and not server.objection)):
        reshaped = original(executor, *args, **kwargs)
    if server:
        setattr(reshaped, _SERVER, server)  # The model takes any shapes, so it is shared.
        # An array that keeps its shape keeps its memory, and under its old handle it needs no comparing.
        pairs = zip(_arrays(executor), [*reshaped.arg_arrays, *reshaped.aux_arrays], strict=True)
        setattr(reshaped, _BOUND, [old if old.shape == new.shape else new for old, new in pairs])
        # MXNet passes the monitor on in C++ alone.
        reshaped._monitor_callback, reshaped._monitor_all = executor._monitor_callback, executor._monitor_all
    return reshaped


def _forward(original: Any, executor: Any, is_train: bool = False, **feeds: Any) -> Any:
    server: Server | None = getattr(executor, _SERVER, None)
    setattr(executor, _OWES_FORWARD, False)
    if not server or is_train or not _fit(executor, feeds):
        return original(executor, is_train, **feeds)
    for name, feed in feeds.items():
        executor.arg_dict[name][:] = feed
    executor.outputs = executor._get_outputs()  # A new list, since the caller may have changed the last.
    results = MONITORED if executor._monitor_callback else server.run(_arrays(executor), executor.outputs)
    if isinstance(results, Declined):
        return server.hand_back(results, lambda: original(executor, is_train))
    for at, (output, result) in enumerate(zip(executor.outputs, results, strict=True)):
        if shape_if_known(output) == result.shape:
            overwrite(output, result)  # Module hands out these very arrays.
        else:
            executor.outputs[at] = new_array(result, type(output), device_of(output))
    setattr(executor, _OWES_FORWARD, True)
    return executor.outputs


def _backward(original: Any, executor: Any, *args: Any, **kwargs: Any) -> Any:
    """It needs the inner results, so MXNet first repeats a call that we served."""
    served = getattr(executor, "_cached_op", None)
    if getattr(executor, _OWES_FORWARD, False):
        setattr(executor, _OWES_FORWARD, False)
        mx.executor.Executor.forward.__wrapped__(executor, False)
    elif isinstance(served, ServedOp) and (served.answered_last or executor.outputs is None):
        executor._cached_op, served.answered_last = served.native, False
        try:
            executor.forward()
        finally:
            executor._cached_op = served
    return original(executor, *args, **kwargs)


def _fit(executor: Any, feeds: dict[str, Any]) -> bool:
    return all(
        isinstance(feed, mx.nd.NDArray | np.ndarray)
        and name in executor.arg_dict
        and feed.shape == executor.arg_dict[name].shape
        for name, feed in feeds.items()
    )


@contextmanager
def _backend_for_mxnet(is_served: bool) -> Iterator[None]:
    """MXNet 1 reads the variable in C++ as it binds, and raises on our name. `os.environ` is left alone.

    What we hand back runs unfused, because MXNet's fused layers miss changes to their weights.
    """
    variable = os.environ.get(BACKEND_VARIABLE)
    if not (is_served or selection.is_ours(variable) or (launch.is_launched and variable == "ONEDNN")):
        yield
        return
    with _environment_lock:
        _tell_c("NONE" if is_served else None)
        try:
            yield
        finally:
            _tell_c(os.environ.get(BACKEND_VARIABLE))


def _tell_c(backend: str | None) -> None:
    if backend is None:
        os.unsetenv(BACKEND_VARIABLE)
    else:
        os.putenv(BACKEND_VARIABLE, backend)
