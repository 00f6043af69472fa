"""Gluon's vision model zoo: every family is right as a checkpoint and as ONNX. The common ones fuse fully."""

import json

import numpy as np
import pytest

import dnnlfuse
from testkit.checks import assert_close
from testkit.models import zoo
from testkit.mxnet.oracle_process import run_unfused_apart
from testkit.onnx.export import export_onnx
from testkit.onnx.oracle import run_unoptimized

TOLERANCE = 1e-4  # Of the largest output.
MUST_FUSE = {"BatchNorm", "elemwise_add", "Activation", "clip"}
SLOW_TO_EXPORT = {"vgg11_bn"}  # test_onnx_light.py has a VGG.


@pytest.fixture
def checkpoint(name, tmp_path):
    prefix = zoo.export(name, tmp_path)
    yield prefix
    for file in tmp_path.iterdir():  # pytest keeps old folders, and VGG alone is half a gigabyte.
        file.unlink()


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("resnet18_v1", 2),
        ("resnet50_v1", 1),
        ("resnet18_v2", 2),
        ("resnet50_v2", 1),
        ("mobilenet0.25", 2),
        ("mobilenet1.0", 1),
        ("mobilenetv2_0.75", 1),
        ("mobilenetv2_1.0", 2),
        ("squeezenet1.0", 1),
        ("squeezenet1.1", 2),
        ("densenet121", 2),
        ("inceptionv3", 1),
        ("vgg11_bn", 1),
        ("alexnet", 2),
        (zoo.MLP, 16),
    ],
)
def test_matches_unfused_mxnet_and_its_export_matches_onnx_runtime(name, batch, checkpoint):
    feeds = zoo.seeded_feeds(name, batch)
    (expected,) = run_unfused_apart(zoo.symbol_file(checkpoint), zoo.params_file(checkpoint), feeds)
    assert 0.1 < np.abs(expected).max() < 100, "the seeded weights are too ill-conditioned to prove anything"

    (actual,) = dnnlfuse.load(checkpoint).run(feeds)

    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE * np.abs(expected).max())

    if name not in SLOW_TO_EXPORT:
        export_onnx(
            checkpoint, [zoo.input_shape(name, batch)], exported := checkpoint.with_name("model.onnx")
        )
        assert_close(dnnlfuse.load(exported).run(feeds), run_unoptimized(exported, feeds), TOLERANCE)


@pytest.mark.parametrize("name", ["resnet18_v1", "resnet50_v1", "mobilenetv2_1.0"])
def test_fuses_completely_onto_fast_kernels(name, checkpoint):
    nodes = json.loads(zoo.symbol_file(checkpoint).read_text())["nodes"]
    must_fuse = {node["name"] for node in nodes if node["op"] in MUST_FUSE}

    steps = dnnlfuse.load(checkpoint).explain({zoo.INPUT_NAME: zoo.input_shape(name)}).to_dict()["steps"]

    assert [step for step in steps if step["engine"] == "numpy"] == []
    assert [step for step in steps if "ref" in (step["impl"] or "")] == []
    fused = {node for step in steps if step["op"] in ("conv", "fc") for node in step["nodes"]}
    assert must_fuse
    assert must_fuse - fused == set()
