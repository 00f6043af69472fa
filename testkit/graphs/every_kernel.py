"""One network with every kind of kernel, each large enough to divide its work among threads."""

import numpy as np

import dnnlfuse
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.kernels.onednn import KERNELS
from testkit.checks import assert_matches_reference, plan_of
from testkit.onnx.nets import OnnxNet

# As `explain` names them. One function of each table stands for the others, which share its kernel.
_SHARING = {*ELTWISE, *BINARY, "max_pool", "avg_pool", "log_softmax"}
_KINDS = KERNELS.keys() - _SHARING | {"eltwise", "mul", "pool", "reorder"}


def every_kernel(threads: int) -> tuple[dnnlfuse.Model, dict[str, np.ndarray]]:
    net = OnnxNet()
    image, rows, steps = net.input(1, 32, 28, 28), net.input(40, 512), net.input(5, 1, 256)
    channels = [net.constant(net.rng.uniform(0.5, 1.5, 32).astype(np.float32)) for _ in range(4)]

    def weight(*shape: int) -> str:
        return net.random(*shape, scale=0.05)

    def codes(*shape: int) -> str:
        return net("DequantizeLinear", net.rng.integers(-60, 60, shape, np.int8), 0.01)

    def rounded(x: str) -> str:
        return net("DequantizeLinear", net("QuantizeLinear", x, 1 / 32, np.uint8(128)), 1 / 32, np.uint8(128))

    def recurrent(op: str, gates: int, **attrs: int) -> str:
        return net(op, steps, *(weight(1, gates * 256, 256) for _ in "wr"), hidden_size=256, **attrs)

    outputs = [
        *(net("Conv", image, weight(48, 32, side, side)) for side in (1, 3, 5)),
        *(net("Conv", rounded(image), codes(48, 32, side, side)) for side in (1, 3)),
        net("Conv", image, weight(32, 1, 3, 3), group=32),
        net("Conv", rounded(image), codes(32, 1, 3, 3), group=32),
        net("Conv", image, weight(21, 32, 7, 7), strides=(2, 2)),
        net("ConvTranspose", image, weight(32, 16, 3, 3), pads=[3] * 4),
        net("Gemm", rows, weight(300, 512), transB=1),
        net("Gemm", net.input(1, 4096), weight(64, 4096), transB=1),
        net("Gemm", rounded(rows), codes(300, 512), transB=1),
        net("MatMul", net.input(4, 64, 64), net.input(4, 64, 64)),
        net("MatMul", net.input(5, 3000), net.input(3000, 40)),
        *(recurrent("GRU", 3, linear_before_reset=late) for late in (0, 1)),
        recurrent("LSTM", 4),
        recurrent("RNN", 1),
        *(net(op, image, kernel_shape=(3, 3)) for op in ("MaxPool", "AveragePool")),
        *(net(op, rows) for op in ("Softmax", "Tanh")),
        net("BatchNormalization", image, *channels),
        net("LayerNormalization", rows, weight(512), weight(512)),
        net("LRN", image, size=5),
        net("PRelu", image, weight(32, 1, 1)),
        net("Mul", rows, net.input(40, 512)),
        net("ReduceMean", rows, axes=(1,)),
        net("Resize", image, None, [1.0, 1.0, 2.0, 2.0], mode="linear"),
        net("Resize", image, None, [1.0, 1.0, 2.0, 2.0], mode="cubic"),
        net("Concat", rows, rows, axis=1),
        net(
            "MatMul",
            net("Softmax", net("MatMul", *(net.input(3, 70, 70) for _ in "qk"))),
            net.input(3, 70, 9),
        ),
        net("InstanceNormalization", image, *channels[:2]),
        net("Pad", image, [0, 0, 1, 2, 0, 0, 2, 1], mode="reflect"),
        net("Gather", rows, net.rng.integers(0, 40, 90)),
        net("GlobalAveragePool", net.input(1, 64, 30, 30)),
        net("Conv", image, weight(2, 32, 3, 5)),
        net("Conv", net("Conv", net.input(1, 8, 60, 60), weight(64, 8, 1, 1)), weight(64, 1, 3, 3), group=64),
    ]
    return dnnlfuse.load(net.proto(*outputs), threads=threads), net.feeds


def check_every_kernel(model: dnnlfuse.Model, feeds: dict[str, np.ndarray]) -> None:
    compiled = {
        step["op"] for step in plan_of(model, feeds)["steps"] if step["engine"] in ("onednn", "native")
    }
    assert compiled >= _KINDS, f"the network lacks {_KINDS - compiled}"
    assert_matches_reference(model, feeds)
