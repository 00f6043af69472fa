"""The installation and the machine, as a bug report needs them."""

from __future__ import annotations

import copy
from typing import Any

from dnnlfuse.reports.table import render_table


class Environment:
    """Print it, or call `to_dict`."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts = facts

    def to_dict(self) -> dict[str, Any]:
        """Each row of the table. What is absent is None."""
        return copy.deepcopy(self._facts)

    def __repr__(self) -> str:
        rows = [(name.replace("_", " "), _cell(fact)) for name, fact in self._facts.items()]
        return render_table(["item", "value"], rows)


def _cell(fact: object) -> object:
    if isinstance(fact, dict):
        fact = [f"{name}={text}" for name, text in fact.items()]
    return (", ".join(fact) if isinstance(fact, list) else fact) or "none"
