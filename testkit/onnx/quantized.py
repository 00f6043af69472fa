"""Checks that every form of a quantized model gives the same answers."""

import tempfile
from pathlib import Path

import numpy as np

import dnnlfuse
from testkit.checks import Feeds, relative_error
from testkit.onnx.oracle import run_unoptimized


def precisions(model: dnnlfuse.Model) -> list[str]:
    return [layer.precision for layer in model.quantization_report.layers]


def worst_error(model: dnnlfuse.Model, original: dnnlfuse.Model, feeds: Feeds) -> float:
    found, expected = ([x.astype(float) for x in each.run(feeds)] for each in (model, original))
    return max(map(relative_error, found, expected))


def assert_same_everywhere(model: dnnlfuse.Model, feeds: Feeds, tolerance: float) -> None:
    """In NumPy, saved and loaded, and exported to ONNX Runtime and back. A tie may give another code."""
    expected = [x.astype(float) for x in model.run(feeds)]
    with tempfile.TemporaryDirectory() as folder:
        model.save(saved := Path(folder, "model.dnnlfuse"))
        model.save(exported := Path(folder, "model.onnx"))
        np.testing.assert_equal(dnnlfuse.load(saved).run(feeds), expected)
        others = model.optimize_for("REFERENCE"), dnnlfuse.load(exported)
        for found in (run_unoptimized(exported, feeds), *(other.run(feeds) for other in others)):
            assert max(map(relative_error, found, expected)) < tolerance
