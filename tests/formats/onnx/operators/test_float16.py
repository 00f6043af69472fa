"""Formulas whose terms overflow in float16 while their results do not."""

import numpy as np
import pytest

import dnnlfuse
from testkit.checks import assert_close
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized

WIDTH = 70_000  # More than the largest float16.
FORMULAS = {
    "ReduceLogSumExp": lambda net, x, ones: net("ReduceLogSumExp", net("Mul", x, 0 * ones)),
    "ReduceLogSum": lambda net, x, ones: net("ReduceLogSum", net("Abs", x)),
    "ReduceL2": lambda net, x, ones: net("ReduceL2", x),
    "ReduceMean": lambda net, x, ones: net("ReduceMean", net("Abs", x)),
    "RMSNormalization": lambda net, x, ones: net("RMSNormalization", x, ones),
    "LayerNormalization": lambda net, x, ones: net("LayerNormalization", net("Add", x, x), ones),
    "InstanceNormalization": lambda net, x, ones: net(
        "InstanceNormalization", net("Add", x, x), ones[:1], ones[:1]
    ),
    "MeanVarianceNormalization": lambda net, x, ones: net(
        "MeanVarianceNormalization", net("Add", x, x), axes=[2]
    ),
    "LpNormalization": lambda net, x, ones: net("LpNormalization", net("Add", x, x)),
    "LpPool": lambda net, x, ones: net("LpPool", x, kernel_shape=[4]),
    "GlobalLpPool": lambda net, x, ones: net("GlobalLpPool", x),
}


def sketch(op, dtype):
    net = OnnxNet(23 if op == "RMSNormalization" else 18)
    x = net.fed(net.rng.normal(0, 200, (1, 1, WIDTH)).astype(np.float16).astype(dtype))
    return net.proto(FORMULAS[op](net, x, np.ones(WIDTH, dtype))), net.feeds


@pytest.mark.parametrize("backend", ["ONEDNN", "REFERENCE"])
@pytest.mark.parametrize("op", FORMULAS)
def test_gives_the_float32_answer_rounded(op, backend):
    proto, feeds = sketch(op, np.float16)
    [found] = dnnlfuse.load(proto, backend=backend).run(feeds)
    assert found.dtype == np.float16
    assert_close([found], run_unoptimized(*sketch(op, np.float32)), 1e-3)
