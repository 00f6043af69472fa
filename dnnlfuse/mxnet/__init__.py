"""Importing this, before or after MXNet, gives MXNet the subgraph backend `DNNLFUSE`."""

from __future__ import annotations

from typing import Any

from dnnlfuse.model import Model
from dnnlfuse.mxnet.import_hook import once_mxnet_is_imported

__all__ = ["model_of"]


def model_of(net: Any) -> Model | None:
    """The model that serves a block, an executor or a Module, with its parameters as they are now.

    None if MXNet runs it: the backend was not chosen, the graph is not built yet, or it was refused.
    """
    from dnnlfuse.mxnet import executors, gluon, int8_block

    if isinstance(net, int8_block.Int8Block):
        return net.model
    return gluon.model_of(net) or executors.model_of(net)


def _register() -> None:
    from dnnlfuse.mxnet import changes, executors, gluon, quantize, selection

    for part in (changes, selection, gluon, executors, quantize):
        part.patch()


once_mxnet_is_imported(_register)
