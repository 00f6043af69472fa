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
    from dnnlfuse.mxnet import executors, gluon, int8_block

    if isinstance(net, int8_block.Int8Block):
        return net.model
    return gluon.model_of(net) or executors.model_of(net)


def _blank_int8_block() -> Any:
    """For pickle, in a process that may not have imported MXNet yet."""
    importlib.import_module("mxnet")
    from dnnlfuse.mxnet.int8_block import Int8Block

    return object.__new__(Int8Block)


def _register() -> None:
    """These modules need MXNet as they load, so none may be imported before it."""
    from dnnlfuse.mxnet import changes, executors, gluon, quantize, selection

    for part in (changes, selection, gluon, executors, quantize):
        part.patch()


once_mxnet_is_imported(_register)
