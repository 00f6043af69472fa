"""The operators of com.microsoft, against ONNX Runtime."""

import numpy as np
import pytest

from testkit.onnx.nets import OnnxNet


def test_gelus():
    net = OnnxNet()
    x, bias = net.input(2, 3, 8), net.random(8)
    plain = [net(f"com.microsoft:{op}", x) for op in ("Gelu", "FastGelu", "QuickGelu")]
    net.check(*plain, *(net(f"com.microsoft:{op}", x, bias) for op in ("BiasGelu", "FastGelu")))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("Relu", None), ("LeakyRelu", [0.3]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.1, 0.4])],
)
def test_fused_conv(name, parameters):
    net = OnnxNet()
    operands = net.input(1, 4, 5, 5), net.random(6, 4, 3, 3), net.random(6), net.input(1, 6, 3, 3)
    net.check(
        *(
            net("com.microsoft:FusedConv", *operands[:count], activation=name, activation_params=parameters)
            for count in (3, 4)
        )
    )


def test_fused_products():
    net = OnnxNet()
    matrices, batched = (net.input(3, 4), net.random(5, 4), net.random(5)), net.input(2, 4, 3)
    net.check(
        net("com.microsoft:FusedGemm", *matrices, transB=1, activation="LeakyRelu", activation_alpha=0.2),
        net("com.microsoft:FusedMatMul", batched, net.input(2, 5, 4), transA=1, transB=1, alpha=0.5),
        net("com.microsoft:FusedMatMul", batched, net.input(3, 4, 5), transBatchA=1, transBatchB=1),
    )


@pytest.mark.parametrize(
    ("op", "vectors"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]
)
def test_skip_norms(op, vectors):
    net = OnnxNet()
    operands = net.input(2, 3, 8), net.input(2, 3, 8), *(net.random(8) for _ in range(vectors))
    result, _, _, total = net(f"com.microsoft:{op}", *operands, outputs=4, epsilon=1e-5)
    net.check(result, total)


def codes(net, *shape):
    return net.fed(net.rng.integers(0, 256, shape, np.uint8))


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [None, 1, -1])
def test_quantized_softmax(opset, axis):
    net = OnnxNet()
    operands = codes(net, 2, 3, 5), 0.02, np.uint8(128), 1 / 256, np.uint8(0)
    net.check(net("com.microsoft:QLinearSoftmax", *operands, opset=opset, axis=axis), tolerance=0.01)


@pytest.mark.parametrize("counts", [0, 1])
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("pad", [0, 1])
def test_quantized_average_pool(counts, ceil_mode, pad):
    net = OnnxNet()
    operands = codes(net, 1, 2, 8, 6), 0.02, np.uint8(20), 0.02, np.uint8(10)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [pad] * 4, "ceil_mode": ceil_mode}
    pooled = net("com.microsoft:QLinearAveragePool", *operands, count_include_pad=counts, **window)
    net.check(pooled, tolerance=0.01)  # A tie may go to either code.


@pytest.mark.parametrize("scales", [(), (1,), (4,), (4, 1)], ids=str)
def test_the_first_scale_of_an_integer_product_broadcasts_against_the_result(scales):
    net = OnnxNet()
    weight, scale = net.rng.integers(-60, 60, (6, 4), np.int8), net.rng.uniform(0.1, 1, scales)
    operands = codes(net, 4, 6), weight, np.asarray(scale, np.float32), 0.5, np.uint8(100)
    net.check(net("com.microsoft:MatMulIntegerToFloat", *operands))
