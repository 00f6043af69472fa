"""Export Gluon's vision models, and a small MLP, as checkpoints with seeded weights."""

from pathlib import Path
from typing import Any

import numpy as np

from testkit.models.weights import seeded_params
from testkit.mxnet.shim import import_mxnet

INPUT_NAME = "data"
MLP = "mlp"

_MLP_FEATURES = 512
_MLP_HIDDEN_WIDTHS = (1024, 1024, 1024)
_MLP_CLASSES = 10


def input_shape(name: str, batch: int = 1) -> tuple[int, ...]:
    """Return the shape of input that the model was designed for."""
    if name == MLP:
        return (batch, _MLP_FEATURES)
    side = 299 if name == "inceptionv3" else 224
    return (batch, 3, side, side)


def seeded_feeds(name: str, batch: int = 1, seed: int = 0) -> dict[str, np.ndarray]:
    """Draw an input for the model, distributed like a normalized image."""
    rng = np.random.default_rng(seed)
    return {INPUT_NAME: rng.standard_normal(input_shape(name, batch), dtype=np.float32)}


def export(name: str, folder: Path, seed: int = 0) -> Path:
    """Write `<name>-symbol.json` and `<name>-0000.params` in `folder`, and return their prefix."""
    mx = import_mxnet()
    with mx.name.NameManager():  # Numbers the nodes from 0, whatever this process built before.
        symbol = _block(name)(mx.sym.var(INPUT_NAME))
    params = seeded_params(symbol.tojson(), {INPUT_NAME: input_shape(name)}, seed)
    arguments = {variable: mx.nd.array(array) for variable, array in params.items()}
    states = {variable: arguments.pop(variable) for variable in symbol.list_auxiliary_states()}

    folder.mkdir(parents=True, exist_ok=True)
    prefix = folder / name
    mx.model.save_checkpoint(str(prefix), 0, symbol, arguments, states)
    return prefix


def symbol_file(prefix: Path) -> Path:
    return Path(f"{prefix}-symbol.json")


def params_file(prefix: Path) -> Path:
    return Path(f"{prefix}-0000.params")


def _block(name: str) -> Any:
    gluon = import_mxnet().gluon
    if name != MLP:
        return gluon.model_zoo.vision.get_model(name)
    mlp = gluon.nn.HybridSequential()
    mlp.add(*(gluon.nn.Dense(width, activation="relu") for width in _MLP_HIDDEN_WIDTHS))
    mlp.add(gluon.nn.Dense(_MLP_CLASSES))
    return mlp
