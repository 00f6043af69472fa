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
    counterpart: str
    """The layer's name in the trusted model."""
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
        return self._worst.node if self._worst else None

    @property
    def _worst(self) -> LayerError | None:
        return max(self.layers, key=lambda layer: layer.own_error, default=None)

    def to_dict(self) -> dict[str, Any]:
        """`shapes`, `layers`, `output_errors`, `notes` and `worst`, as plain data."""
        return asdict(self) | {"worst": self.worst}

    def __repr__(self) -> str:
        rows = [
            (_name(row), row.op, f"{row.accumulated_error:.2e}", f"{row.own_error:.2e}", ", ".join(row.nodes))
            for row in self.layers
        ]
        lines = self.notes + [f"Error of {name}: {error:.2e}" for name, error in self.output_errors.items()]
        if (worst := self._worst) and worst.own_error:
            lines.append(f"Worst layer: {_name(worst)}, with an own error of {worst.own_error:.2e}")
        elif self.layers:
            lines.append("Every layer gives the same result.")
        table = render_table(["layer", "op", "accumulated error", "own error", "nodes"], rows)
        return "\n".join([table, "", *map(printable, lines)])


def _name(layer: LayerError) -> str:
    return layer.node if layer.node == layer.counterpart else f"{layer.node} ({layer.counterpart})"
