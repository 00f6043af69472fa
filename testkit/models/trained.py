"""Trained ResNets as checkpoints, and the photographs on which their int8 forms are judged."""

from pathlib import Path

import numpy as np

from examples.photographs import crops
from examples.timm_resnet import REPOSITORIES, resnet
from testkit.mxnet.shim import import_mxnet

MODELS = tuple(REPOSITORIES)
BATCH = 8
CALIBRATION_IMAGES = 64
TEST_IMAGES = 240


def calibration_batches() -> list[np.ndarray]:
    return np.split(crops(CALIBRATION_IMAGES, seed=0), CALIBRATION_IMAGES // BATCH)


def held_out_batches() -> list[np.ndarray]:
    """None of these images is a calibration image."""
    return np.split(crops(TEST_IMAGES, seed=1), TEST_IMAGES // BATCH)


def export(name: str, folder: Path) -> Path:
    """Write `<name>-symbol.json` and `<name>-0000.params` in `folder`, and return their prefix."""
    mx = import_mxnet()
    our_symbol, weights = resnet(name)
    symbol = mx.sym.load_json(our_symbol.tojson())
    arguments = {variable: mx.nd.array(array) for variable, array in weights.items()}
    states = {variable: arguments.pop(variable) for variable in symbol.list_auxiliary_states()}

    folder.mkdir(parents=True, exist_ok=True)
    prefix = folder / name
    mx.model.save_checkpoint(str(prefix), 0, symbol, arguments, states)
    return prefix
