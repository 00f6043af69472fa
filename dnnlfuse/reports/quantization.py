"""What quantization did to each layer, and to the outputs."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, astuple, dataclass
from typing import Any

from dnnlfuse.errors import some_of
from dnnlfuse.reports.table import printable, render_table


@dataclass(frozen=True)
class LayerRecord:
    name: str
    op: str
    precision: str
    """`int8`, `f32`, `8-bit weights` or `4-bit weights`."""
    input_dtype: str = "float32"
    input_scale: float | None = None
    """That of the coarsest channel. None in float, and where it is measured at each call."""
    input_zero_point: int | None = None
    error: float | None = None
    """The relative L2 error that the layer has in int8, given the float model's input to it."""
    output_error: float | None = None
    """That of the model's worst output, when this layer alone is quantized."""
    reason: str | None = None
    """Why it stays in float."""


@dataclass(frozen=True, repr=False)
class QuantizationReport:
    """Print it, or call `to_dict`."""

    layers: list[LayerRecord]
    output_errors: dict[str, float]
    """The relative L2 error of each output on the calibration data."""
    returned_to_float: list[str]
    """The layers that were given up to meet `max_error`."""

    def to_dict(self) -> dict[str, Any]:
        """`layers`, `output_errors` and `returned_to_float`, as plain data."""
        return asdict(self)

    def ranked(self) -> list[LayerRecord]:
        """The layers, from the one that harms the outputs most."""
        return sorted(self.layers, key=lambda layer: -(layer.output_error or 0))

    def summary(self) -> str:
        """The lines below the table."""
        counts = Counter(layer.precision for layer in self.layers)
        lines = [f"{counts['int8']} of {len(self.layers)} layers compute in int8."]
        lines += [f"{count} have {kind}." for kind, count in counts.items() if kind not in ("int8", "f32")]
        for reason in dict.fromkeys(
            layer.reason for layer in self.layers if layer.name not in self.returned_to_float
        ):
            names = [layer.name for layer in self.layers if layer.reason == reason]
            lines += [f"In float, {some_of(names)}: {reason}."] if reason else []
        lines += [
            f"Error of {name} on the calibration data: {error:.2%}"
            for name, error in self.output_errors.items()
        ]
        if self.returned_to_float:
            lines.append(f"Returned to float to meet max_error: {', '.join(self.returned_to_float)}")
        return "\n".join(map(printable, lines))

    def __repr__(self) -> str:
        headings = [
            "layer",
            "op",
            "precision",
            "input type",
            "input scale",
            "zero point",
            "own error",
            "output error",
        ]
        rows = [[_cell(value) for value in astuple(layer)[: len(headings)]] for layer in self.ranked()]
        return f"{render_table(headings, rows)}\n\n{self.summary()}"


def _cell(value: object) -> object:
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else value
