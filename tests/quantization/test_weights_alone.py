"""Weights in 4 or 8 bits, with a scale for each block, in layers that compute in float."""

import gc
import tracemalloc

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import quantize_net
from testkit.checks import assert_matches_reference, compute_steps
from testkit.kernels.guard_pages import guarded_buffers
from testkit.kernels.native import built
from testkit.onnx.nets import OnnxNet
from testkit.onnx.quantized import assert_same_everywhere, precisions, worst_error

LIMITS = {4: 0.14, 8: 0.01}


@pytest.fixture
def net():
    return OnnxNet()


@pytest.mark.parametrize("bits", LIMITS)
@pytest.mark.parametrize("with_data", [False, True])
def test_a_small_network(net, bits, with_data):
    y = net("Conv", net.input(2, 10, 9, 9), net.random(24, 10, 3, 3, scale=0.1), net.random(24))
    y = net("Relu", net("BatchNormalization", y, *(net.random(24) for _ in range(3)), np.ones(24, "f")))
    y = net("Conv", y, net.random(24, 1, 3, 3), group=24, name="depthwise")
    model = dnnlfuse.load(net.proto(net("Gemm", net("Flatten", y), net.random(600, 70), net.random(70))))
    small = quantize_net(
        model,
        quantize_mode="weights",
        weight_bits=bits,
        calib_data=net.feeds if with_data else None,
        max_error=1 if with_data else None,
    )
    assert precisions(small) == [f"{bits}-bit weights", "f32", f"{bits}-bit weights"]
    assert "In float, 'depthwise': only dense" in small.quantization_report.summary()
    assert 0 < worst_error(small, model, net.feeds) < LIMITS[bits]
    assert_same_everywhere(small, net.feeds, 1e-5)
    with pytest.raises(dnnlfuse.InputError, match="already quantized"):
        quantize_net(small, quantize_mode="weights")


@pytest.mark.parametrize("bits", LIMITS)
@pytest.mark.parametrize(("inputs", "units"), [(16, 1), (33, 17), (300, 40), (2100, 70)])
def test_any_number_of_rows(net, bits, inputs, units):
    x, addend = net.input(1, inputs), net.input(1, units)
    y = net(
        "Tanh",
        net("Add", net("Gemm", x, net.random(inputs, units, scale=inputs**-0.5), net.random(units)), addend),
    )
    small = quantize_net(dnnlfuse.load(net.proto(y)), quantize_mode="weights", weight_bits=bits)
    for rows in (1, 2, 3, 50):
        with guarded_buffers():
            assert_matches_reference(
                small,
                {
                    name: net.rng.standard_normal((rows, feed.shape[1]), "f")
                    for name, feed in net.feeds.items()
                },
            )


def test_float16_keeps_its_type(net):
    model = dnnlfuse.load(
        net.proto(net("MatMul", net.input(3, 5, 64, dtype=np.float16), net.random(64, 32, dtype=np.float16)))
    )
    small = quantize_net(model, quantize_mode="weights")
    assert small.run(net.feeds)[0].dtype == np.float16
    assert 0 < worst_error(small, model, net.feeds) < 0.01


def test_data_lowers_the_error_on_other_data(net):
    seen, unseen = (net.rng.standard_normal((2, 1024, 8)) @ net.rng.standard_normal((8, 128))).astype("f")
    model = dnnlfuse.load(net.proto(net("MatMul", net.fed(seen), net.random(128, 32))))
    blind, informed = (
        worst_error(
            quantize_net(model, quantize_mode="weights", weight_bits=4, calib_data=data),
            model,
            {"x0": unseen},
        )
        for data in (None, seen)
    )
    assert informed < blind / 2


def test_layers_that_read_one_tensor_are_still_merged(net):
    x = net.input(2, 9, 64)
    keys = net("Transpose", net("MatMul", x, net.random(64, 32)), perm=[0, 2, 1])
    small = quantize_net(
        dnnlfuse.load(net.proto(net("MatMul", net("MatMul", x, net.random(64, 32)), keys))),
        quantize_mode="weights",
        weight_bits=4,
    )
    assert [step["op"] for step in compute_steps(small, net.feeds)] == ["fc", "matmul"]
    assert_matches_reference(small, net.feeds)


@built
@pytest.mark.parametrize("suffix", [".dnnlfuse", ".onnx"])
@pytest.mark.parametrize(("bits", "share"), [(4, 0.2), (8, 0.3)])
def test_weights_stay_small_in_files_and_in_memory(net, tmp_path, bits, share, suffix):
    model, size = dnnlfuse.load(net.proto(net("MatMul", net.input(4, 1024), net.random(1024, 1024)))), 4 << 20
    quantize_net(model, quantize_mode="weights", weight_bits=bits).save(
        path := tmp_path / f"small{suffix}", **({"shapes": {"x0": (4, 1024)}} if suffix == ".onnx" else {})
    )
    assert path.stat().st_size < share * size
    small = dnnlfuse.load(path)
    tracemalloc.start()
    small.run(net.feeds)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert share * size / 2 < held < 1.5 * share * size
