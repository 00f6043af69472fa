"""Attention whose products are of 16-bit words."""

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse.kernels.native import attention
from dnnlfuse.target import Target
from testkit.checks import compute_steps, relative_error
from testkit.graphs.canonical import Sketch
from testkit.kernels.guard_pages import guarded_buffers
from testkit.onnx.nets import OnnxNet

HAS_VNNI = Target.of_this_machine(1, with_c_kernels=True, wants_bf16=False).kernels_use_vnni
pytestmark = [pytest.mark.int8, pytest.mark.skipif(not HAS_VNNI, reason="the kernels have no VNNI here")]


def precisions(model, feeds):
    return [step["precision"] for step in compute_steps(model, feeds) if step["op"] == "attention"]


@pytest.fixture
def results(monkeypatch):
    """In words and in NumPy, with no 8-bit rounding after it to hide a difference."""
    monkeypatch.setattr(attention, "_may_round", lambda *_: True)

    def run(*arrays):
        build = Sketch()
        query, key, value, *masks = (build.input(*array.shape) for array in arrays)
        scores = build("matmul", query, build("transpose", key, axes=(0, 2, 1)))
        scores = build("add", scores, *masks) if masks else scores
        model = build.model(build("matmul", build("softmax", scores, axis=-1), value))
        feeds = {name: array.astype(np.float32) for name, array in zip(build.feeds, arrays, strict=True)}
        assert precisions(model, feeds) == ["int16"]
        return model(**feeds), model.optimize_for("REFERENCE")(**feeds)

    with guarded_buffers():
        yield run


def operands(queries=100, keys=131, depth=32, width=24):
    rng = np.random.default_rng(0)
    query, key, value = (
        rng.standard_normal((3, *shape)) for shape in ((queries, depth), (keys, depth), (keys, width))
    )
    return query / np.sqrt(depth), key, value


@pytest.mark.parametrize(
    "sizes",
    [(96, 96, 2, 1), (97, 97, 16, 40), (130, 145, 64, 64), (257, 193, 70, 13), (113, 1501, 256, 80)],
    ids=str,
)
def test_any_sizes(results, sizes):
    assert relative_error(*results(*operands(*sizes))) < 1e-3


def test_columns_of_very_different_sizes_keep_their_bits(results):
    query, key, value = operands()
    depths, widths = np.geomspace(1e-6, 1e6, 32), np.geomspace(1e-6, 1e6, 24)
    found, expected = results(query / depths, key * depths, value * widths)
    assert relative_error(found / widths, expected / widths) < 1e-3


@pytest.mark.parametrize("size", [0, 1e-30, 1, -3])
def test_equal_values_overflow_no_sum(results, size):
    found, expected = results(*(np.full_like(x, size) for x in operands(depth=256)))
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_many_faint_keys_count_beside_a_strong_one(results):
    query, key, value = operands(keys=4000)
    mask = np.where(np.arange(4000), -10, 0)
    assert relative_error(*results(query * 0, key, np.where(mask[:, None], 5, value), mask)) < 5e-3


def test_hidden_keys_count_for_nothing(results):
    mask = np.where(np.arange(131) >= np.arange(100)[:, None], 0, -np.inf)
    assert relative_error(*results(*operands(), mask)) < 1e-3


@pytest.mark.parametrize("operand", range(3))
def test_a_nan_comes_through(results, operand):
    arrays = operands()
    arrays[operand][1, 5, 3] = np.nan
    found, expected = results(*arrays)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))


def test_only_long_attention_before_an_int8_layer_is_rounded():
    net = OnnxNet()
    x = net.input(2, 128, 32)
    query, key, value = (net("MatMul", x, net.random(32, 32, scale=0.1)) for _ in range(3))
    weights = net("Softmax", net("MatMul", query, net("Transpose", key, perm=(0, 2, 1))))
    model = dnnlfuse.load(
        net.proto(net("MatMul", net("MatMul", weights, value), net.random(32, 32), name="last"))
    )
    small = dnnlfuse.quantize_net(model, calib_data=net.feeds)
    partly = dnnlfuse.quantize_net(model, calib_data=net.feeds, exclude_layers=["last"])
    assert [precisions(each, net.feeds) for each in (model, small, partly)] == [["f32"], ["int16"], ["f32"]]
    reference = small.optimize_for("REFERENCE")
    for tokens in (128, 9, 101, 1, 200):  # The later ones run in a family.
        feeds = {"x0": net.rng.standard_normal((2, tokens, 32), np.float32)}
        assert relative_error(small(**feeds), reference(**feeds)) < 0.005
