"""Putting the data, the style and the scripts into one file."""

from __future__ import annotations

import base64
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from importlib.resources import files
from os import PathLike
from string import Template
from typing import Any

from numpy.typing import ArrayLike

from dnnlfuse.formats.files import as_path, write_atomically
from dnnlfuse.model import Model
from dnnlfuse.page.content import content
from dnnlfuse.reports.table import printable

_SCRIPTS = ("common.js", "graph.js", "charts.js", "search.js", "details.js", "main.js")


def write_page(
    path: str | PathLike[str],
    model: Model,
    shapes: Mapping[str, Sequence[int]],
    *,
    against: Model | None = None,
    feeds: Mapping[str, ArrayLike] | None = None,
) -> None:
    """Write one HTML file, which needs no network, that shows the plan for these input shapes.

    It runs the model, to time each step.

    Args:
        against: The float model, from which each layer's error is measured. Without it, the errors are
            those of `model.quantization_report`.
        feeds: Inputs of these shapes, on which times and errors are measured. By default, made-up ones.
    """
    target = as_path(path)
    data = {"title": target.stem, **content(model, shapes, against, feeds)}
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    page = Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        # Without a "<", nothing in the data can end its element or open a comment.
        data=json.dumps(_shown(data), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )
    write_atomically(target, [page.encode()])


def _asset(name: str) -> str:
    return (files("dnnlfuse.page") / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _shown(data: Any) -> Any:
    """With control characters spelled out. JSON has no infinity or NaN, so those become a word."""
    if isinstance(data, dict):
        return {key: _shown(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_shown, data))
    if isinstance(data, float) and not math.isfinite(data):
        return "Infinity"
    return printable(data) if isinstance(data, str) else data
