"""Assertions on a model's numbers and on its plan."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import dnnlfuse

SHARED = Path(__file__).resolve().parents[2] / "shared"

Feeds = Mapping[str, np.ndarray]


def shared_folders(kind: str, pattern: str = "*", keep: Callable[[Path], bool] = Path.is_dir) -> list[Any]:
    """Parameters for a test over outside data, or one skip where that data is absent."""
    folders = sorted(path for path in (SHARED / kind).glob(pattern) if keep(path))
    absent = pytest.param(None, marks=pytest.mark.skip(reason=f"../shared/{kind} is absent"))
    return [pytest.param(folder, id=folder.name) for folder in folders] or [absent]


def read_case(folder: Path, call: str = "io.npz") -> tuple[Path, dict[str, np.ndarray], list[np.ndarray]]:
    """The model in a folder of outside data, the feeds of one call, and its answers."""
    with np.load(folder / call) as arrays:
        feeds = {name.removeprefix("in:"): arrays[name] for name in arrays if name.startswith("in:")}
        expected = [arrays[f"out:{index}"] for index in range(len(arrays) - len(feeds))]
    onnx_file = folder / "model.onnx"
    return onnx_file if onnx_file.exists() else folder / "model", feeds, expected


def assert_close(
    found: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: float = 1e-4
) -> None:
    """Each output within `tolerance` of its largest finite expected value."""
    assert [output.shape for output in found] == [output.shape for output in expected]
    for output, wanted in zip(found, expected, strict=True):
        wanted = wanted.astype(np.float64)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(output.astype(np.float64), wanted, rtol=0, atol=tolerance * largest)


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    assert found.shape == expected.shape
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def assert_matches_reference(model: dnnlfuse.Model, feeds: Feeds, tolerance: float = 1e-4) -> None:
    """Twice, since a stale or overwritten buffer shows in the second call or in the feeds."""
    originals = {name: feed.copy() for name, feed in feeds.items()}
    expected = model.optimize_for("REFERENCE").run(feeds)
    first, second = model.run(feeds), model.run(feeds)
    assert_close(first, expected, tolerance)
    assert_close(second, expected, tolerance)
    for name, original in originals.items():
        np.testing.assert_array_equal(feeds[name], original)


def plan_of(model: dnnlfuse.Model, feeds: Feeds) -> dict[str, list[dict[str, Any]]]:
    return model.explain({name: feed.shape for name, feed in feeds.items()}).to_dict()


def compute_steps(model: dnnlfuse.Model, feeds: Feeds) -> list[dict[str, Any]]:
    """Without views and changes of layout."""
    return [
        step
        for step in plan_of(model, feeds)["steps"]
        if step["op"] != "reorder" and step["engine"] != "view"
    ]


def groups(model: dnnlfuse.Model, feeds: Feeds) -> list[str]:
    """The source nodes of each compute step, as in `conv+bn+relu`."""
    return ["+".join(step["nodes"]) for step in compute_steps(model, feeds)]


def refusals(model: dnnlfuse.Model, feeds: Feeds) -> dict[str, str]:
    """The first reason given for each node."""
    return {refusal["node"]: refusal["reason"] for refusal in reversed(plan_of(model, feeds)["refusals"])}
