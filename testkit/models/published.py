"""The published checkpoints in ../shared/models, with seeded weights where they come without any."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from testkit.checks import SHARED
from testkit.models.weights import seeded_params
from testkit.mxnet.fusion import float_original
from testkit.mxnet.shim import import_mxnet
from testkit.mxnet.symbols import load_symbol

MODELS = SHARED / "models"


@dataclass(frozen=True)
class Published:
    name: str
    inputs: dict[str, dict[str, Any]]
    runs_in_mxnet: bool

    @property
    def symbol(self) -> Path:
        return MODELS / self.name / "model-symbol.json"

    @property
    def is_quantized(self) -> bool:
        return "_contrib_quantize" in self.symbol.read_text()

    def feeds(self, seed: int = 0) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(seed)

        def draw(shape: list[int], dtype: str, low: float, high: float, integer: bool) -> np.ndarray:
            values = (
                rng.integers(low, high, shape, endpoint=True) if integer else rng.uniform(low, high, shape)
            )
            return values.astype(dtype)

        return {name: draw(**description) for name, description in self.inputs.items()}

    def params(self) -> Path | dict[str, np.ndarray]:
        stored = self.symbol.with_name("model-0000.params")
        if stored.exists():
            return stored
        symbol = float_original(self.symbol.read_text()) if self.is_quantized else self.symbol
        return seeded_params(symbol, {name: given["shape"] for name, given in self.inputs.items()})

    def export(self, folder: Path) -> Path:
        """Write a whole checkpoint named after the model in `folder`, and return its prefix."""
        folder.mkdir(parents=True, exist_ok=True)
        prefix, params, mx = folder / self.name, self.params(), import_mxnet()
        Path(f"{prefix}-symbol.json").write_text(load_symbol(self.symbol).tojson())
        if isinstance(params, Path):
            Path(f"{prefix}-0000.params").write_bytes(params.read_bytes())
        else:
            mx.nd.save(f"{prefix}-0000.params", {name: mx.nd.array(array) for name, array in params.items()})
        return prefix


@functools.cache
def published() -> dict[str, Published]:
    """Empty where ../shared is absent."""
    index = MODELS / "index.json"
    entries = json.loads(index.read_text()) if index.exists() else []
    return {
        entry["name"]: Published(entry["name"], entry["inputs"], bool(entry["runs_in"])) for entry in entries
    }
