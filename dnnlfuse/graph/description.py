"""What a file says about its model, beside the computation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

DeclaredShape = tuple[int | str | None, ...]
"""A name or None stands for any size."""


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output of a model."""

    name: str
    dtype: np.dtype[Any] | None
    """None only for an output whose type the file does not state, and that cannot be worked out."""
    shape: DeclaredShape | None
    """None where even the rank is unknown."""


@dataclass(frozen=True)
class Metadata:
    """An ONNX file's own words. Programs keep labels and alphabets in the custom entries."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: Mapping[str, str] = field(default_factory=dict)
