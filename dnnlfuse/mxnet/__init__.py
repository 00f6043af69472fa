"""Importing this, before or after MXNet, gives MXNet the subgraph backend `DNNLFUSE`."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from dnnlfuse.model import Model
from dnnlfuse.mxnet.import_hook import once_mxnet_is_imported

__all__ = ["model_of"]


def model_of(net: Any) -> Model | None:
    """The model that serves a block, an executor or a Module, with its parameters as they are now.

    None if MXNet runs it: the backend was not chosen, the graph is not built yet, or it was refused.
    """
    if "mxnet" not in sys.modules:
        return None
    from dnnlfuse.mxnet import executors, gluon
    from dnnlfuse.mxnet.int8_block import Int8Block
    from dnnlfuse.mxnet.model_block import ModelBlock

    if isinstance(net, Int8Block | ModelBlock):
        return net.model
    return gluon.model_of(net) or executors.model_of(net)


# Pickles name these two, which work in a process that has not imported MXNet yet.


def _unpickled_int8_block() -> Any:
    return _blank("int8_block", "Int8Block")


def _blank_int8_block() -> Any:
    return _blank("model_block", "ModelBlock")


def _blank(module: str, name: str) -> Any:
    importlib.import_module("mxnet")
    return object.__new__(getattr(importlib.import_module(f"{__name__}.{module}"), name))


def _register() -> None:
    """These modules need MXNet as they load, so none may be imported before it."""
    from dnnlfuse.mxnet import changes, contrib, control_flow, executors, gluon, selection, unhybridized

    for part in (changes, selection, gluon, unhybridized, executors, contrib, control_flow):
        part.patch()


once_mxnet_is_imported(_register)
