"""What every engine in a race is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

Feeds = dict[str, np.ndarray]
Precision = Literal["f32", "bf16", "int8"]


@dataclass(frozen=True)
class Workload:
    """One model on one input. The model may come in either format, or in both."""

    feeds: Feeds  # Empty if shapes change from call to call.
    threads: int
    checkpoint: Path | None = None  # The prefix of an MXNet checkpoint of epoch 0.
    onnx_file: Path | None = None
    precision: Precision = "f32"
    calibration: Sequence[Feeds] = ()  # Read for int8 only; shaped like `feeds`.
    saved_file: Path | None = None  # A `.dnnlfuse` file, which dnnlfuse prefers to the others.
