"""The right answer for an MXNet model: real MXNet 1.9.1, with nothing fused."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from testkit.models.weights import seeded_params
from testkit.mxnet.shim import import_mxnet
from testkit.mxnet.symbols import is_label, load_symbol

__all__ = ["run_unfused", "seeded_params"]

Arrays = Mapping[str, np.ndarray]

_NUMPY_SHAPES_MAGIC = (0xF993FACA).to_bytes(4, "little")


def run_unfused(symbol: str | Path, params: str | Path | Arrays, feeds: Arrays) -> list[np.ndarray]:
    """Run `symbol` (a path or JSON text) once and return its outputs.

    Names in `params` may carry `arg:` and `aux:` prefixes. Labels need no feed.
    """
    return [output.asnumpy() for output in bind(symbol, params, feeds, "NONE").forward(is_train=False)]


def bind(symbol: str | Path, params: str | Path | Arrays, feeds: Arrays, backend: str) -> Any:
    """An executor for inference that holds these values."""
    mx = import_mxnet()
    network = load_symbol(symbol)
    given = {**_read_params(params), **feeds}
    needed = [name for name in network.list_inputs() if not is_label(name)]
    if missing := [name for name in needed if name not in given]:
        raise ValueError(f"neither params nor feeds has a value for {missing}")

    values = {name: mx.nd.array(given[name], dtype=given[name].dtype) for name in needed}
    arguments = network.list_arguments()
    shapes, _, _ = network.infer_shape_partial(**{name: value.shape for name, value in values.items()})
    values |= {
        name: mx.nd.zeros(shape) for name, shape in zip(arguments, shapes, strict=True) if is_label(name)
    }

    # MXNet reads the variable when it binds. dnnlfuse reads it too, so it must not outlive the call.
    with mock.patch.dict(os.environ, MXNET_SUBGRAPH_BACKEND=backend):
        return network.bind(
            mx.cpu(),
            args=[values[name] for name in arguments],
            aux_states=[values[name] for name in network.list_auxiliary_states()],
            grad_req="null",
        )


def load_params(path: Path) -> dict[str, np.ndarray]:
    """MXNet reads a file only in the shape semantics that it was written in."""
    mx = import_mxnet()
    with path.open("rb") as file:
        has_numpy_shapes = file.read(28)[24:] == _NUMPY_SHAPES_MAGIC
    with mx.np_shape(has_numpy_shapes):
        return {name: array.asnumpy() for name, array in mx.nd.load(str(path)).items()}


def _read_params(params: str | Path | Arrays) -> dict[str, np.ndarray]:
    if isinstance(params, str | Path):
        params = load_params(Path(params))
    return {name.removeprefix("arg:").removeprefix("aux:"): array for name, array in params.items()}
