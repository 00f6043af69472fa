"""Weights that other tools have put in blocks or in four bits, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime.quantization import QuantType, quantize_dynamic

import dnnlfuse
from dnnlfuse.graph import blocks
from testkit.checks import compute_steps, relative_error
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized
from testkit.onnx.quantized import assert_same_everywhere


@pytest.fixture
def net():
    return OnnxNet(opset=21)


def codes(net, kind, *shape):
    """An initializer of that element type."""
    bits, is_signed = 4 if "4" in kind else 8, kind.startswith("INT")
    numbers = net.rng.integers(0, 1 << bits, np.prod(shape, dtype=int)) - (is_signed << bits - 1)
    content = blocks.packed(np.pad(numbers & (1 << bits) - 1, (0, len(numbers) % 2 * (bits == 4))), bits)
    name = f"c{len(net.graph.initializer)}"
    net.graph.initializer.append(
        helper.make_tensor(name, getattr(TensorProto, kind), shape, content.tobytes(), raw=True)
    )
    return name


@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize(("bits", "block", "depth"), [(4, 16, 40), (4, 32, 96), (4, 128, 300), (8, 32, 70)])
def test_matmul_n_bits(net, bits, block, depth, zero_points):
    if (bits, zero_points) == (8, "float"):
        pytest.skip("ONNX Runtime lacks this form")
    count = -(-depth // block)
    zeros = {
        None: None,
        "packed": codes(net, "UINT8", 21 * -(-count * bits // 8)),
        "float": net.random(21 * count),
    }
    operands = codes(net, "UINT8", 21, count, block * bits // 8), net.random(21 * count), zeros[zero_points]
    x = net.input(2, 5, depth)
    model = net.check(
        net(
            "com.microsoft:MatMulNBits",
            x,
            *operands,
            None,
            net.random(21),
            K=depth,
            N=21,
            bits=bits,
            block_size=block,
        )
    )
    assert [step["op"] for step in compute_steps(model, net.feeds)] == ["fc"]
    assert_same_everywhere(model, net.feeds, 1e-5)


@pytest.mark.parametrize("kind", ["INT4", "UINT4", "INT8", "UINT8"])
@pytest.mark.parametrize(
    ("axis", "block", "scales"),
    [(0, 16, (3, 21)), (0, 5, (9, 21)), (-1, 8, (41, 3)), (1, 0, (21,)), (0, 0, (41,)), (1, 0, ())],
)
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_dequantize_linear(net, kind, axis, block, scales, has_zero_points):
    zeros = codes(net, kind, *scales) if has_zero_points else None
    weight = net(
        "DequantizeLinear", codes(net, kind, 41, 21), net.random(*scales), zeros, axis=axis, block_size=block
    )
    model = net.check(net("MatMul", net.input(3, 41), weight))
    assert [step["op"] for step in compute_steps(model, net.feeds)] == ["fc"]


def test_four_bit_filters_and_tables(net):
    filters = net("DequantizeLinear", codes(net, "INT4", 6, 5, 3, 3), net.random(6), axis=0)
    table = net("DequantizeLinear", codes(net, "UINT4", 9, 32), net.random(9, 2), axis=1, block_size=16)
    net.check(
        net("Conv", net.input(1, 5, 6, 6), filters), net("Gather", table, net.fed(np.array([[8, -1, 2]])))
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net, x: net("QuantizeLinear", x, 1.0, codes(net, "INT4")), "int4 is not supported"),
        (
            lambda net, x: net(
                "com.microsoft:MatMulNBits",
                x,
                codes(net, "UINT8", 4, 1, 4),
                net.random(4),
                K=16,
                N=4,
                bits=2,
                block_size=16,
            ),
            "2 bits",
        ),
    ],
)
def test_what_is_refused(net, build, message):
    with pytest.raises(dnnlfuse.UnsupportedError, match=message):
        dnnlfuse.load(net.proto(build(net, net.input(2, 16))))


def dynamically_quantized(net, output, folder, **options):
    proto = net.proto(output)
    proto.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    onnx.save(proto, folder / "float.onnx")
    quantize_dynamic(
        folder / "float.onnx",
        folder / "int8.onnx",
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
        **options,
    )
    return folder / "int8.onnx", {node.op_type for node in onnx.load(folder / "int8.onnx").graph.node}


@pytest.mark.parametrize("options", [{}, {"per_channel": True}, {"weight_type": QuantType.QUInt8}])
def test_a_dynamically_quantized_lstm(net, tmp_path, options):
    weights = net.random(2, 64, 12, scale=0.3), net.random(2, 64, 16, scale=0.3), net.random(2, 128)
    y = net("LSTM", net.input(6, 3, 12), *weights, hidden_size=16, direction="bidirectional")
    path, ops = dynamically_quantized(net, y, tmp_path, reduce_range=True, **options)
    assert "DynamicQuantizeLSTM" in ops
    model = dnnlfuse.load(path)
    assert relative_error(*model.run(net.feeds), *run_unoptimized(path, net.feeds)) < 0.01
    assert_same_everywhere(model, net.feeds, 1e-5)


@pytest.mark.int8
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("per_channel", [False, True])
def test_quantized_attention(net, tmp_path, per_channel, causal):
    x, lengths = net.input(2, 7, 32), net.fed(np.int32([7, 4]))
    y = net(
        "com.microsoft:Attention",
        x,
        net.random(32, 96, scale=0.2),
        net.random(96),
        lengths,
        num_heads=4,
        unidirectional=causal,
    )
    path, ops = dynamically_quantized(net, y, tmp_path, per_channel=per_channel, reduce_range=True)
    assert "QAttention" in ops
    model = dnnlfuse.load(path)
    assert relative_error(*model.run(net.feeds), *run_unoptimized(path, net.feeds)) < 1e-3
    assert [step["precision"] for step in compute_steps(model, net.feeds) if step["op"] == "fc"] == ["int8"]
