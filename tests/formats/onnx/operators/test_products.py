"""ONNX's convolutions and matrix products, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import dnnlfuse
from testkit.onnx.nets import OnnxNet

GEOMETRIES = [
    {},
    {"strides": [2, 3], "pads": [1, 0, 2, 1], "dilations": [1, 2]},
    *({"strides": [2, 2], "auto_pad": mode} for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")),
]
TRANSPOSED = [
    {"strides": [2, 3], "output_padding": [1, 2]},
    {"strides": [2, 3], "output_padding": [1, 1], "pads": [1, 1, 1, 1]},
    {"strides": [2, 2], "output_shape": [12, 11]},
    {"strides": [2, 2], "output_shape": [12, 11], "auto_pad": "SAME_UPPER"},
    {"strides": [2, 2], "output_shape": [14, 15]},
]


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_conv(geometry):
    net = OnnxNet(11)
    x = net.input(2, 4, 6, 7)
    net.check(
        net("Conv", x, net.random(6, 4, 3, 2), net.random(6), **geometry),
        net("Conv", x, net.input(6, 2, 3, 2), group=2, **geometry),
    )


@pytest.mark.parametrize("geometry", GEOMETRIES + TRANSPOSED, ids=str)
def test_conv_transpose(geometry):
    net = OnnxNet(11)
    x = net.input(2, 4, 6, 7)
    net.check(
        net("ConvTranspose", x, net.random(4, 5, 3, 2), net.random(5), **geometry),
        net("ConvTranspose", x, net.input(4, 3, 3, 2), group=2, **geometry),
    )


@pytest.mark.parametrize(("trans_a", "trans_b"), list(itertools.product((0, 1), repeat=2)))
def test_gemm(trans_a, trans_b):
    net = OnnxNet(13)
    a, shape = net.input(*((4, 3) if trans_a else (3, 4))), (5, 4) if trans_b else (4, 5)
    attrs = {"transA": trans_a, "transB": trans_b, "alpha": 0.5, "beta": -2.0}
    addends = (None, net.random(), net.random(5), net.random(3, 1), net.input(3, 5))
    net.check(
        *(net("Gemm", a, b, c, **attrs) for b in (net.random(*shape), net.input(*shape)) for c in addends)
    )


@pytest.mark.parametrize(
    ("left", "right"), [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((2, 1, 3, 4), (5, 4, 2))]
)
def test_matmul(left, right):
    net = OnnxNet(9)
    x = net.input(*left)
    net.check(net("MatMul", x, net.input(*right)), net("MatMul", x, net.random(*right)))


def test_einsum():
    net = OnnxNet(12)
    a, b = net.input(2, 3, 4), net.input(2, 4, 3)
    net.check(
        *(net("Einsum", a, b, equation=each) for each in ("bij,bjk->bik", "...ij,...ji->...", "bij, bjk"))
    )


def test_integer_products_are_exact():
    net = OnnxNet(10)

    def codes(*shape):
        return net.rng.integers(0, 256, shape, dtype=np.uint8)

    net.check(
        net("MatMulInteger", net.fed(codes(3, 2000)), codes(2000, 4), np.uint8(1), codes(4)),
        net(
            "ConvInteger",
            net.fed(codes(1, 3, 5, 5)),
            codes(4, 3, 3, 3),
            np.uint8(7),
            np.uint8(9),
            pads=[1] * 4,
        ),
        tolerance=0,
    )


@pytest.mark.parametrize(("alpha", "beta"), [(0.5, 1.0), (1.5, 0.25), (2.0, -3.0)])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_an_integer_gemm_is_scaled_in_real_numbers(dtype, alpha, beta):
    net = OnnxNet()
    a, b, c = (net.rng.integers(-9, 9, shape, dtype) for shape in ((3, 4), (4, 5), (5,)))
    [found] = dnnlfuse.load(net.proto(net("Gemm", net.fed(a), b, c, alpha=alpha, beta=beta))).run(net.feeds)
    np.testing.assert_array_equal(found, (alpha * (a @ b) + beta * c).astype(dtype), strict=True)
