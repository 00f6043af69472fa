"""ONNX's pools, against ONNX Runtime."""

import onnxruntime
import pytest
from packaging.version import Version

import dnnlfuse
from testkit.onnx.nets import OnnxNet

WINDOWS = [
    {"kernel_shape": [3, 2]},
    {"kernel_shape": [3, 3], "strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 2], "strides": [3, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [9, 2], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 2, 1, 0]},
    *(
        {"kernel_shape": [4, 2], "strides": [3, 2], "auto_pad": mode}
        for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")
    ),
]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_windows(window):
    is_lopsided = window.get("pads") == [1, 0, 2, 1] or window.get("auto_pad") == "SAME_UPPER"
    if is_lopsided and Version(onnxruntime.__version__) < Version("1.24"):
        pytest.skip("this ONNX Runtime, the last for Python 3.10, miscounts padding that is wider at the end")
    net = OnnxNet(19)
    x = net.input(2, 3, 8, 9)
    net.check(
        *(
            result
            for order in (0, 1)
            for result in net("MaxPool", x, outputs=2, storage_order=order, **window)
        ),
        *(net("AveragePool", x, count_include_pad=count, **window) for count in (0, 1)),
        net("LpPool", x, p=3, **window),
    )


@pytest.mark.parametrize("size", [(7,), (4, 5), (3, 4, 5)])
def test_ranks_and_global_pools(size):
    net = OnnxNet(7)
    x = net.input(2, 3, *size)
    local = [net(f"{kind}Pool", x, kernel_shape=[2] * len(size)) for kind in ("Max", "Average", "Lp")]
    net.check(*local, *(net(f"Global{kind}Pool", x) for kind in ("Max", "Average", "Lp")))


def test_unpooling():
    net, window = OnnxNet(11), {"kernel_shape": [2, 2], "strides": [2, 2]}
    net.check(net("MaxUnpool", *net("MaxPool", net.input(2, 3, 4, 6), outputs=2, **window), **window))


def test_a_divisor_on_which_runtimes_disagree_is_refused():
    net = OnnxNet(19)
    y = net(
        "AveragePool",
        net.input(1, 1, 6),
        kernel_shape=[2],
        strides=[2],
        dilations=[2],
        ceil_mode=1,
        count_include_pad=1,
    )
    with pytest.raises(dnnlfuse.UnsupportedError, match="runtimes disagree"):
        dnnlfuse.load(net.proto(y)).run(net.feeds)
