"""`quantize_net` for a Gluon block as well as for a model."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

from dnnlfuse import quantization

_P = ParamSpec("_P")


def _also_for_blocks(for_models: Callable[_P, Any]) -> Callable[_P, Any]:
    signature = inspect.signature(for_models)

    @functools.wraps(for_models)
    def dispatch(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        gluon = sys.modules.get("mxnet.gluon")  # Whoever has a block has imported it.
        if not (gluon and isinstance(given["network"], gluon.Block)):
            return for_models(*args, **kwargs)
        from dnnlfuse.mxnet.quantize import quantize_block

        return quantize_block(**given)

    dispatch.__module__ = __name__  # Where pickle looks for it.
    dispatch.__doc__ = f"""{inspect.getdoc(for_models)}

`network` may also be a Gluon HybridBlock. The result is then a block that takes and returns NDArrays, as is
what `metric` gets; `dnnlfuse.mxnet.model_of` gives the model inside it.
"""
    return dispatch


quantize_net = _also_for_blocks(quantization.quantize_net)
