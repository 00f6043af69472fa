"""Trained models that ship in other programs, with answers from unoptimized ONNX Runtime."""

import pytest

import dnnlfuse
from benchmarks.agreement import TRAINED_TOLERANCE, disagreements
from benchmarks.onnx_files import DEPLOYED
from testkit.checks import assert_close, plan_of, read_case, shared_folders
from testkit.kernels.native import built


def engines(model, feeds):
    return {step["engine"] for step in plan_of(model, feeds)["steps"]}


@built
@pytest.mark.parametrize("folder", shared_folders("deployed", keep=lambda folder: folder.name in DEPLOYED))
def test_each_is_right_and_has_no_numpy_step(folder):
    path, feeds, expected = read_case(folder)
    model = dnnlfuse.load(path)
    assert not list(disagreements({"dnnlfuse": model.run(feeds), "onnxruntime": expected}, TRAINED_TOLERANCE))
    assert "numpy" not in engines(model, feeds)


@pytest.mark.parametrize(
    "folder", shared_folders("deployed", keep=lambda folder: folder.is_dir() and folder.name not in DEPLOYED)
)
def test_those_outside_the_races_are_right(folder):
    path, feeds, expected = read_case(folder)
    answers = {"dnnlfuse": dnnlfuse.load(path).run(feeds), "onnxruntime": expected}
    assert not disagreements(answers, TRAINED_TOLERANCE)


@built
@pytest.mark.parametrize(
    "folder",
    [
        *shared_folders("faults/slow", "onnx-sdpa-*"),
        *shared_folders("faults/refused", "onnx-fused-attention"),
    ],
)
def test_exported_attention_is_one_step(folder):
    path, feeds, expected = read_case(folder)
    model = dnnlfuse.load(path)
    assert_close(model.run(feeds), expected)
    ops = {step["op"] for step in plan_of(model, feeds)["steps"]}
    assert "attention" in ops
    assert "softmax" not in ops
    assert "numpy" not in engines(model, feeds)


@pytest.mark.parametrize("folder", shared_folders("faults/refused", "onnx-fused-attention"))
def test_fused_attention_with_a_constant_of_its_batch_size_quantizes(folder):
    path, feeds, expected = read_case(folder)
    assert_close(dnnlfuse.quantize_net(dnnlfuse.load(path), calib_data=feeds).run(feeds), expected, 0.05)
