"""What quantization did to each layer, and to the outputs."""

from __future__ import annotations

from dataclasses import asdict, astuple, dataclass
from typing import Any

from dnnlfuse.reports.table import printable, render_table


@dataclass(frozen=True)
class LayerRecord:
    name: str
    op: str
    precision: str
    input_dtype: str = "float32"
    input_scale: float | None = None
    """None in float, and where it is measured at each call."""
    input_zero_point: int | None = None
    error: float | None = None
    """The relative L2 error that the layer has in int8, given the float model's input to it."""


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

    def summary(self) -> str:
        """The lines below the table."""
        count = sum(layer.precision == "int8" for layer in self.layers)
        lines = [f"{count} of {len(self.layers)} layers compute in int8."]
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
            "own error in int8",
        ]
        rows = [[_cell(value) for value in astuple(layer)] for layer in self.layers]
        return f"{render_table(headings, rows)}\n\n{self.summary()}"


def _cell(value: object) -> object:
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else value
