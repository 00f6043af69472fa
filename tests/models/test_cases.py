"""Small graphs that each break a careless fuser, with answers from MXNet or ONNX Runtime."""

import json

import numpy as np
import pytest

import dnnlfuse
from testkit.checks import assert_close, compute_steps, read_case, relative_error, shared_folders


@pytest.mark.parametrize("backend", ["ONEDNN", "NONE", "REFERENCE"])
@pytest.mark.parametrize("folder", shared_folders("cases", "*-*"))
def test_float(folder, backend):
    path, feeds, expected = read_case(folder)
    originals = [feed.copy() for feed in feeds.values()]
    model = dnnlfuse.load(path, backend=backend)
    for outputs in (model.run(feeds), model.run(feeds)):
        assert [output.dtype for output in outputs] == [output.dtype for output in expected]
        assert_close(outputs, expected, 1e-2 if expected[0].dtype == np.float16 else 1e-4)
    assert_close(list(feeds.values()), originals, tolerance=0)


@pytest.mark.parametrize("backend", ["ONEDNN", "REFERENCE"])
@pytest.mark.parametrize("folder", [*shared_folders("faults/wrong"), *shared_folders("faults/refused")])
def test_rare_forms(folder, backend):
    """A case that may be refused is run all the same, so none is let off."""
    case, model = json.loads((folder / "case.json").read_text()), None
    for call in sorted(folder.glob("io*.npz")):
        path, feeds, expected = read_case(folder, call.name)
        model = model or dnnlfuse.load(path, backend=backend)
        outputs, tolerance = model.run(feeds), case.get("tol", 1e-4)
        assert [output.dtype for output in outputs] == [output.dtype for output in expected]
        if case.get("l2"):
            assert max(map(relative_error, outputs, expected)) < tolerance
        else:
            assert_close(outputs, expected, tolerance)
    assert model


def is_marked_int8(folder):
    return json.loads((folder / "case.json").read_text())["int8"]


@pytest.mark.int8
@pytest.mark.parametrize(
    "folder",
    [
        *shared_folders("cases", "*-*", is_marked_int8),
        *shared_folders("faults/int8"),
        *shared_folders("faults/slow", "onnx-int8-*"),
    ],
)
def test_int8(folder):
    path, feeds, expected = read_case(folder)
    model = dnnlfuse.quantize_net(dnnlfuse.load(path), calib_data=feeds)
    layers = [step for step in compute_steps(model, feeds) if step["op"] in ("conv", "fc")]
    in_branches = any(step["op"] == "if" for step in compute_steps(model, feeds))
    assert "int8" in {step["precision"] for step in layers} or in_branches
    assert "int8" in {layer.precision for layer in model.quantization_report.layers}
    for outputs in (model.run(feeds), model.run(feeds)):
        assert max(map(relative_error, outputs, expected)) <= 0.05
