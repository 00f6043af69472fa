"""MXNet 2.0 leaves the attributes of its NumPy-style loops and branches out of a graph's text.

They are noted as the node is made, on the first node of its first subgraph, where the parser finds them.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from dnnlfuse.formats.mxnet.symbol_file import OWNERS_ATTRIBUTES
from dnnlfuse.mxnet.library import IS_VERSION_1, c_api, check, mx, wrap

# Each function takes its subgraphs, its arrays, and then these.
_LAST_ARGUMENTS = {
    "foreach": "num_outputs num_out_data in_state_locs in_data_locs remain_locs in_state_index",
    "while_loop": "max_iterations cond_input_locs func_input_locs func_var_locs num_out_data num_outputs",
    "cond": "cond_input_locs then_input_locs else_input_locs num_outputs",
}


def patch() -> None:
    for name, keys in () if IS_VERSION_1 else _LAST_ARGUMENTS.items():
        owner = mx.ndarray.numpy_extension.control_flow._api_internal
        wrap(owner, name, functools.partial(_noting, keys.split()))


def _noting(keys: Sequence[str], original: Any, *args: Any) -> Any:
    attrs = dict(zip(keys, map(str, args[-len(keys) :]), strict=True))
    attrs["num_args"] = str(sum(isinstance(each, mx.nd.NDArray) for each in args))
    nodes = ctypes.c_void_p()
    check(c_api.MXSymbolGetInternals(args[0], ctypes.byref(nodes)))
    mx.sym.Symbol(nodes)[0]._set_attr(**{OWNERS_ATTRIBUTES: ";".join(map("=".join, attrs.items()))})
    return original(*args)
