"""How far two models are apart, layer by layer."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from dnnlfuse.reports.table import printable, render_table


@dataclass(frozen=True)
class LayerError:
    node: str
    op: str
    nodes: list[str]
    """Every source node that the errors cover."""
    accumulated_error: float
    own_error: float
    """What is left when both models' layers read the same inputs."""


@dataclass(frozen=True, repr=False)
class Comparison:
    """Print it, or call `to_dict`. Errors are relative, in L2, and infinite for a NaN on one side only."""

    shapes: dict[str, list[int]]
    layers: list[LayerError]
    output_errors: dict[str, float]
    notes: list[str]

    @property
    def worst(self) -> str | None:
        """The node with the largest own error. None if no layers could be paired."""
        return max(self.layers, key=lambda layer: layer.own_error).node if self.layers else None

    def to_dict(self) -> dict[str, Any]:
        """`shapes`, `layers`, `output_errors`, `notes` and `worst`, as plain data."""
        return asdict(self) | {"worst": self.worst}

    def __repr__(self) -> str:
        rows = [
            (row.node, row.op, f"{row.accumulated_error:.2e}", f"{row.own_error:.2e}", ", ".join(row.nodes))
            for row in self.layers
        ]
        lines = self.notes + [f"Error of {name}: {error:.2e}" for name, error in self.output_errors.items()]
        if largest := max((layer.own_error for layer in self.layers), default=0):
            lines.append(f"Worst layer: {self.worst}, with an own error of {largest:.2e}")
        elif self.layers:
            lines.append("Every layer gives the same result.")
        table = render_table(["layer", "op", "accumulated error", "own error", "nodes"], rows)
        return "\n".join([table, "", *map(printable, lines)])
