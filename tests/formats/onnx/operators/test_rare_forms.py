"""Valid forms that few files use, against ONNX Runtime. Also what is refused for good."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, parser
from onnx.reference import ReferenceEvaluator

import dnnlfuse
from dnnlfuse.graph.operators.custom import REGISTERED, Registration
from testkit.checks import assert_close
from testkit.graphs.serving import counting_plans
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized
from testkit.onnx.round_trip import assert_file_answers, assert_round_trip


def codes(net, dtype, *shape):
    return net.rng.integers(0, 60, shape).astype(dtype)


def test_the_retired_operators():
    net = OnnxNet(8)
    x = net.input(2, 3, 6, 7)
    net.check_with_export(
        net("Conv", net("ImageScaler", x, scale=0.5, bias=[1.0, -2.0, 3.0]), net.random(4, 3, 3, 3)),
        net("Crop", x, border=[1, 0, 0, 2]),
        net("Crop", x, border=[2, 1, 1, 1], scale=[3, 4]),
        net("Affine", x),
        *(net(op, x, alpha=1.5, beta=0.5) for op in ("Affine", "ScaledTanh", "ParametricSoftplus")),
        net("Scale", x, scale=3.0),
        net("ThresholdedRelu", x, alpha=0.3),
        net("MeanVarianceNormalization", x, across_channels=1),
        net("MeanVarianceNormalization", x, across_channels=0, normalize_variance=0),
        net("DynamicSlice", x, [1], [3], [2]),
    )


@pytest.mark.parametrize("opset", [11, 19])
def test_a_pooling_window_may_be_larger_than_its_input(opset):
    net = OnnxNet(opset)
    x = net.input(2, 8, 2, 9)
    outputs = []
    for pads in ([0, 0, 0, 0], [1, 1, 0, 0]):
        window = {"kernel_shape": [4, 2], "strides": [3, 2], "pads": pads}
        outputs += [*net("MaxPool", x, outputs=2, **window), net("LpPool", x, **window)]
        for counts in (0, 1):
            padded = net("Pad", x, [0, 0, 0, 0, 0, 0, 1, 0]) if not any(pads) else x
            pointwise = net("Conv", x, net.random(8, 8, 1, 1), net.random(8))
            outputs += (
                net("AveragePool", y, count_include_pad=counts, **window) for y in (x, padded, pointwise)
            )
    model = net.check_with_export(*outputs)
    for rows in (9, 7, 2):
        feeds = {x: net.rng.standard_normal((2, 8, rows, 9), np.float32)}
        assert_close(model.run(feeds), run_unoptimized(net.proto(*outputs), feeds))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_gives_an_empty_result(mode):
    net = OnnxNet(19)
    empty, image = net.input(0, 3, 4, 4), net.input(1, 3, 4, 4)
    enlarged = net("Resize", empty, None, [1.0, 1.0, 2.0, 1.5], mode=mode)
    net.check_with_export(
        net("Conv", enlarged, net.random(4, 3, 3, 3)),
        net("Resize", empty, None, None, [0, 3, 7, 5], mode=mode),
        net("Resize", image, None, [1.0, 1.0, 0.2, 2.0], mode=mode),
    )


@pytest.mark.parametrize(
    ("samples", "mode"), list(itertools.product([0, 2], ["half_pixel", "output_half_pixel"]))
)
def test_the_maximum_of_roi_align(samples, mode):
    net = OnnxNet()
    corners = np.float32(
        [[0, 0, 9, 7], [-9, -7, 8, 30], [3.3, 2.1, 3.3, 4], [40, 40, 50, 50], [1, 2, 17, 13]]
    )
    settings = {"output_height": 2, "output_width": 3, "spatial_scale": 0.7, "sampling_ratio": samples}
    images = net.input(2, 3, 9, 11), net.fed(-net.rng.uniform(1, 2, (2, 1, 9, 11)).astype(np.float32))
    net.check_with_export(
        *(
            net(
                "RoiAlign",
                x,
                corners,
                [0, 1, 1, 0, 1],
                mode="max",
                coordinate_transformation_mode=mode,
                **settings,
            )
            for x in images
        )
    )


def test_a_deformable_convolution_at_changing_sizes():
    net = OnnxNet(22)
    x, window = net.input(2, 4, 9, 8), {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    offsets, mask = (net("Conv", x, net.random(count, 4, 3, 2, scale=0.4), **window) for count in (24, 12))
    y = net(
        "DeformConv",
        x,
        net.random(6, 2, 3, 2),
        offsets,
        net.random(6),
        mask,
        group=2,
        offset_group=2,
        **window,
    )
    model = net.check_with_export(y)
    with counting_plans() as plans:
        for side in range(10, 17):
            feeds = {x: net.rng.standard_normal((2, 4, side, side + 3), np.float32)}
            assert_close(model.run(feeds), run_unoptimized(net.proto(y), feeds))
    assert plans.call_count <= 2


@pytest.mark.parametrize("rank", [1, 3])
def test_a_deformable_convolution_by_whole_pixels_is_a_shifted_one(rank):
    net = OnnxNet(22)
    x, weight = net.input(1, 2, *[5] * rank), net.random(3, 2, *[2] * rank)
    offsets = np.zeros((1, 2**rank, rank, *[4] * rank), np.float32)
    offsets[:, :, 0] = 1
    found = net("DeformConv", x, weight, offsets.reshape(1, -1, *[4] * rank))
    shifted = net("Conv", net("Pad", x, [-1, 1], None, [2]), weight)
    model = dnnlfuse.load(net.proto(found, shifted))
    found, expected = model.run(net.feeds)
    assert_close([found], [expected])
    if rank > 1:
        assert_round_trip(model, net.feeds)


@pytest.mark.parametrize("shape", [(5,), (5, 1), (2, 1, 3, 3)])
def test_batch_normalization_of_one_channel(shape):
    net = OnnxNet()
    net.check_with_export(net("BatchNormalization", net.input(*shape), [2.0], [0.5], [-1.0], [3.0]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_where_on_codes(dtype):
    net = OnnxNet()
    x, y = (
        (net.fed(codes(net, dtype, *shape)), scale, dtype(zero))
        for shape, scale, zero in (((4, 8), 0.11, 3), ((8,), 0.07, 20))
    )
    keep = net.fed(net.rng.random((4, 1)) < 0.5)
    net.check_with_export(net("com.microsoft:QLinearWhere", keep, *x, *y, 0.0931, dtype(20)), tolerance=0)


@pytest.mark.parametrize("is_fed", [False, True])
def test_each_matrix_of_a_batch_may_have_zero_points_and_scales_of_its_own(is_fed):
    net = OnnxNet()
    a, b, zeros = (
        net.fed(codes(net, np.uint8, 2, 3, 4)),
        codes(net, np.int8, 2, 4, 5),
        codes(net, np.int8, 2, 1, 5),
    )
    zeros, scales = net.fed(zeros) if is_fed else zeros, net.rng.uniform(0.01, 0.02, (2, 1, 5)).astype("f")
    net.check_with_export(
        net("MatMulInteger", a, b, np.uint8(3), zeros),
        net("QLinearMatMul", a, 0.1, np.uint8(3), b, scales, zeros, 0.3, np.uint8(99)),
        net("com.microsoft:MatMulIntegerToFloat", a, b, 0.1, scales, np.uint8(3), zeros),
    )


@pytest.mark.parametrize("precision", [TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE])
def test_quantizing_in_a_stated_precision(precision):
    net, dtype = OnnxNet(23), helper.tensor_dtype_to_np_dtype(precision)
    x, scales = net.input(300, 3), np.float32([1e-3, 2e-3, 3e-3])
    model = dnnlfuse.load(
        net.proto(net("QuantizeLinear", x, scales, np.int16([1, 2, 3]), precision=precision))
    )
    expected = np.rint(net.feeds[x].astype(dtype) / scales.astype(dtype)).astype(np.int16) + np.int16(
        [1, 2, 3]
    )
    assert_close(model.run(net.feeds), [expected], 0)


def test_running_products_determinants_and_bits():
    net = OnnxNet(26)
    x = net.input(2, 3, 3)
    products = net("CumProd", x, -1), net("CumProd", x, net.fed(np.array(1)), exclusive=1, reverse=1)
    bits = net("BitCast", net("Transpose", x), to=TensorProto.INT32)
    net.check_with_export(*products, net("Det", x), net("BitwiseAnd", bits, np.int32(255)))


def test_quantizing_in_blocks():
    net = OnnxNet(21)
    scales = net.rng.uniform(0.01, 0.02, (3, 3)).astype("f")
    net.check_with_export(
        net("QuantizeLinear", net.input(3, 10), scales, codes(net, np.int8, 3, 3), block_size=4), tolerance=0
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_standard_body_follows_operators_that_onnx_does_not_know(dtype):
    net = OnnxNet(23)
    x = net(
        "com.microsoft:QuickGelu",
        net("SimplifiedLayerNormalization", net.input(1, 2, 4, 8, dtype=dtype), net.random(8, dtype=dtype)),
    )
    turned = net("RotaryEmbedding", x, net.random(1, 4, 4, dtype=dtype), net.random(1, 4, 4, dtype=dtype))
    net.check_with_export(
        net("Attention", turned, net("Relu", x), x), tolerance=1e-4 if dtype == np.float32 else 1e-2
    )


@pytest.mark.parametrize("has_positions", [False, True])
def test_a_rotary_embedding_needs_no_inferred_rank(has_positions):
    net = OnnxNet(23)
    x = net("com.microsoft:QuickGelu", net.input(2, 5, 16))
    tables = [net.input(*((9,) if has_positions else (2, 5)), 2) for _ in range(2)]
    positions = net.fed(np.arange(10).reshape(2, 5) % 9) if has_positions else None
    settings = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": 1}
    net.check_with_export(net("RotaryEmbedding", x, *tables, positions, **settings))


def test_a_standard_body_follows_a_registered_operator_whose_type_is_declared(monkeypatch):
    net = OnnxNet(23)
    x = net("com.example:Twice", net.input(1, 2, 4, 8))
    proto = net.proto(net("Attention", x, x, x, name="culprit"))
    monkeypatch.setitem(REGISTERED, "com.example:Twice", Registration(lambda x: 2 * x, None))
    with pytest.raises(dnnlfuse.UnsupportedError, match=r"culprit.*cannot be inferred.*value_info"):
        dnnlfuse.load(proto)
    proto.graph.value_info.append(helper.make_tensor_value_info(x, TensorProto.FLOAT, None))
    attention = ReferenceEvaluator(helper.make_node("Attention", ["x"] * 3, ["y"]), opsets={"": 23})
    assert_close(dnnlfuse.load(proto).run(net.feeds), attention.run(None, {"x": 2 * net.feeds["x0"]}))


@pytest.mark.parametrize(
    ("op", "attrs", "cause"),
    [
        ("ai.onnx.ml:Normalizer", {"norm": "L2"}, "ai.onnx.ml is not supported"),
        ("Cast", {"to": TensorProto.STRING}, "strings are not supported"),
        ("StringNormalizer", {}, "strings are not supported"),
    ],
)
def test_strings_and_classical_models_are_refused_with_a_way_out(op, attrs, cause):
    net = OnnxNet()
    proto = net.proto(net(op, net("Relu", net.input(2, 3), name="before"), name="culprit", **attrs))
    with pytest.raises(dnnlfuse.UnsupportedError, match=rf"culprit.*{cause}.*outputs=\['before'\]"):
        dnnlfuse.load(proto)


@pytest.mark.parametrize("has_past", [False, True])
@pytest.mark.parametrize("taps, dilation", [(1, 1), (3, 2)])
def test_a_causal_convolution_whose_file_states_no_channels(has_past, taps, dilation, tmp_path):
    net, history = OnnxNet(29), (taps - 1) * dilation
    x, weight = net.input(2, 4, 5), net.input(4, 1, taps)
    past = net.input(2, 4, history) if has_past else None
    settings = {"activation": "silu", "dilation": dilation}
    proto = net.proto(*net("CausalConvWithState", x, weight, net.random(4), past, outputs=2, **settings))
    model, reference = dnnlfuse.load(proto), ReferenceEvaluator(proto)
    calls = [net.feeds | {x: net.rng.standard_normal((2, 4, n), np.float32)} for n in (5, 1, 0, 9)]
    for feeds in calls:
        assert_close(model.run(feeds), reference.run(None, feeds))
    with pytest.warns(UserWarning, match="only for fixed sizes"):  # Those of the fed weight.
        model.save(path := tmp_path / "model.onnx")
    assert_file_answers(model, path, calls)


def test_the_mean_of_no_integers_is_zero():
    net = OnnxNet()
    net.check(net("ReduceMean", net.input(2, 0, dtype=np.int32), axes=[1]))


def test_a_mapped_graph_reads_what_is_around_it():
    net = OnnxNet()
    parts, _, _ = net("SplitToSequence", net.input(4, 3)), net.input(3), net.random(3)
    body = parser.parse_graph("body (float[1, 3] a) => (float[1, 3] y) { b = Add(a, x1)  y = Mul(b, c0) }")
    net.check_with_export(net("ConcatFromSequence", net("SequenceMap", parts, body=body), axis=0))
