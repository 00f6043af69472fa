"""The operators of com.microsoft, against ONNX Runtime."""

import pytest

from testkit.onnx_nets import OnnxNet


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
