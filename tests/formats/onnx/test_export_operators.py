"""Every operator can be written as ONNX, or has a reason why not."""

import numpy as np
import onnx
import pytest
from onnx import parser

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.formats.onnx.export.writer import WRITERS
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.graph.operators.logic import PREDICATES
from dnnlfuse.graph.registry import OPERATORS, Operator
from testkit.graphs.canonical import Sketch
from testkit.mxnet.operators import normal
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import REFUSALS, run_unoptimized
from testkit.onnx.round_trip import assert_round_trip

WITHOUT_WRITER = {
    "custom_call": "it is the user's Python",
    "sizes": "the writer computes free sizes itself",
    "tabulate_taps": "only a plan for changing sizes holds it",
    **dict.fromkeys(("attention", "rms_norm", "grouped_norm"), "only passes make it, and export runs none"),
    **dict.fromkeys(
        (
            "list_erase_padded",
            "list_item_shape",
            "list_item_shaped",
            "list_joined_shape",
            "list_joined_shaped",
        ),
        "the composite that it is part of has a writer",
    ),
}


def test_each_primitive_has_a_writer_or_a_reason():
    lacking = {
        name for name, entry in OPERATORS.items() if isinstance(entry, Operator) and name not in WRITERS
    }
    assert lacking == WITHOUT_WRITER.keys()
    assert WRITERS.keys() <= OPERATORS.keys()


def loaded(net, *outputs):
    return dnnlfuse.load(net.proto(*outputs), backend="REFERENCE")


def at(*shapes):
    return [{"x0": normal(*shape)} for shape in shapes]


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatter(reduction):
    net = OnnxNet(opset=18)
    x = net.input(4, 3)
    rows = net("ScatterND", x, [[2], [0]], net("Slice", x, [0], [2]), reduction=reduction)
    elements = net("ScatterElements", x, [[1, -1]], [[0.5, -2.0]], axis=0, reduction=reduction)
    # A reduction's axes are spelled otherwise in the opset that `max` needs.
    assert_round_trip(loaded(net, rows, net("ReduceMean", elements, [1])), *at((4, 3), (6, 5)))


@pytest.mark.parametrize("declared", [False, True])
def test_log_softmax(declared):
    net = OnnxNet()
    proto = net.proto(net("LogSoftmax", net.input(2, 5)))
    for size, number in zip(proto.graph.input[0].type.tensor_type.shape.dim, (2, 5) * declared, strict=False):
        size.dim_value = number
    assert_round_trip(dnnlfuse.load(proto), net.feeds)


@pytest.mark.parametrize(("dtype", "opset"), [(np.uint8, 17), (np.uint16, 21), (np.int16, 21)])
def test_codes_take_the_lowest_opset_that_has_them(dtype, opset, tmp_path):
    net = OnnxNet(opset=21)
    meaning = net.constant(0.01), net.constant(dtype(100))
    codes = net("QuantizeLinear", net.input(3, 8), *meaning)
    model = loaded(net, codes, net("ReduceMax", net("DequantizeLinear", codes, *meaning), [1]))
    assert_round_trip(model, *at((3, 8), (1, 5)))
    model.save(path := tmp_path / "model.onnx")
    assert onnx.load(path).opset_import[0].version == opset


def test_sizes_that_depend_on_data():
    net = OnnxNet()
    x = net.input(1, 30, 4)
    scores = net("Transpose", net("Slice", x, [0], [2], [2]), perm=(0, 2, 1))
    chosen = net("NonMaxSuppression", x, scores, [5], [0.2], [0.5])
    boxes = net("GatherND", x, net("Gather", chosen, [0, 2], axis=1))
    places = net("NonZero", net("Greater", boxes, 0.0))
    zeros = net("ConstantOfShape", net("Shape", places))
    kept = net("Compress", boxes, net("Less", net("Gather", boxes, 3, axis=1), 0.0), axis=0)
    model = loaded(net, boxes, places, zeros, kept, *net("Unique", places, sorted=0, outputs=4))
    assert_round_trip(model, *at((1, 30, 4), (2, 9, 4)))


def branch(body):
    return parser.parse_graph(f"branch () => (y) {{ {body} }}")


def test_branches_of_other_sizes():
    net = OnnxNet()
    is_positive = net("Greater", net("ReduceSum", net.input(2, 3), keepdims=0), 0.0)
    y = net(
        "If", is_positive, then_branch=branch("y = Concat<axis=1>(x0, x0)"), else_branch=branch("y = Neg(x0)")
    )
    model = loaded(net, net("Reshape", y, net("Slice", net("Shape", y), [-1], [-3], [0], [-1])))
    assert_round_trip(model, {"x0": np.abs(normal(2, 3))}, {"x0": -np.abs(normal(4, 5))})


def squeezed_if_single(net, x):
    """As PyTorch writes x.squeeze(2)."""
    is_single = net("Equal", net("Shape", x, start=2), [1])
    then = branch(f"axes = Constant<value_ints=[2]>()  y = Squeeze({x}, axes)")
    return net("If", is_single, then_branch=then, else_branch=branch(f"y = Identity({x})"))


def test_branches_of_other_ranks():
    net = OnnxNet()
    model = loaded(net, net("ReduceSum", net("Softmax", squeezed_if_single(net, net.input(2, 3, 1))), [1]))
    assert_round_trip(model, *at((2, 3, 1), (1, 4, 5)))


def test_a_file_fails_where_its_source_does(tmp_path):
    net, path = OnnxNet(), tmp_path / "model.onnx"
    model = loaded(net, net("Gemm", squeezed_if_single(net, net.input(2, 3, 1)), net.random(3, 4)))
    assert_round_trip(model, *at((2, 3, 1), (5, 3, 1)))
    model.save(path)
    with pytest.raises(REFUSALS):
        run_unoptimized(path, *at((2, 3, 2)))


GROWING = """body (int64 round, bool on, float[N] all, float[K] x) => (go, more, half, largest) {
    two = Constant<value_float=2.0>()  half = Div(x, two)  more = Concat<axis=0>(all, half)
    largest = ReduceMax<keepdims=0>(half)  go = Greater(largest, two)
}"""


def test_a_loop_that_stops_on_data_and_grows_a_state():
    net = OnnxNet()
    outputs = net("Loop", 9, True, [1.0], net.input(3), body=parser.parse_graph(GROWING), outputs=3)
    model = loaded(net, *outputs, net("Shape", outputs[0]))
    assert_round_trip(model, {"x0": np.float32([100, 3, 7])}, {"x0": np.float32([1, 9])})


@pytest.mark.parametrize("keeps_axis", [0, 1])
def test_a_loop_whose_first_condition_is_computed(keeps_axis):
    net = OnnxNet()
    body = parser.parse_graph(
        "body (int64 round, bool on, float[N] x) => (go, y) { go = Identity(on)  y = Add(x, x) }"
    )
    x = net.input(3)
    is_positive = net("Greater", net("ReduceSum", x, keepdims=keeps_axis), 0.0)
    model = loaded(net, net("Loop", net("Size", x), is_positive, x, body=body))
    assert_round_trip(model, {x: np.float32([1, 2, 3])}, {x: np.float32([-1, -2])})


def test_a_stack_of_no_rounds_keeps_its_other_sizes():
    net = OnnxNet()
    body = parser.parse_graph(
        "body (int64 round, bool on, float[N] x) => (go, y, z) { go = Identity(on)  y = Neg(x)  z = Abs(x) }"
    )
    model = loaded(net, *net("Loop", net.fed(np.array(2)), True, net.input(3), body=body, outputs=2))
    assert_round_trip(model, net.feeds, {"x0": np.array(0), "x1": normal(5)})


def test_a_scan_of_any_length():
    net = OnnxNet()
    body = parser.parse_graph(
        "body (float[2] sum, float[2] a) => (next, b) { next = Add(sum, a)  b = Mul(next, a) }"
    )
    ways = {"scan_input_axes": [-1], "scan_input_directions": [1], "scan_output_axes": [1]}
    outputs = net("Scan", [0.0, 1.0], net.input(2, 5), body=body, num_scan_inputs=1, outputs=2, **ways)
    assert_round_trip(loaded(net, *outputs), *at((2, 5), (2, 1)))


@pytest.mark.parametrize("attrs", [{}, {"is_causal": 1, "softcap": 2.0}], ids=str)
def test_standard_attention(attrs):
    net = OnnxNet(opset=23)
    x = net.input(2, 5, 16)
    shared = net("Slice", x, [0], [8], [2])
    model = loaded(net, net("Attention", x, shared, shared, q_num_heads=4, kv_num_heads=2, **attrs))
    assert_round_trip(model, *at((2, 5, 16), (1, 9, 16)))


def test_attention_with_packed_weights_and_lengths():
    net = OnnxNet()
    operands = net.input(2, 5, 8), net.random(8, 24), net.random(24), net.fed(np.int32([5, 4, 0, 1]))
    model = loaded(net, net("com.microsoft:Attention", *operands, num_heads=2, unidirectional=1))
    assert_round_trip(model, net.feeds, {"x0": normal(3, 7, 8), "x1": np.int32([7, 2, 5])})


def test_group_query_attention_takes_a_prompt_and_then_a_token():
    def call(length, past):
        caches = {"x1": normal(1, 2, past, 16), "x2": normal(1, 2, past, 16, seed=1)}
        lengths = {"x3": np.int32([past + length - 1]), "x4": np.array(past + length, np.int32)}
        return {"x0": normal(1, length, 8 * 16), **caches, **lengths}

    net = OnnxNet()
    packed, *others = map(net.fed, call(4, 0).values())
    attrs = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3}
    tables = net.random(32, 8), net.random(32, 8)
    outputs = net("com.microsoft:GroupQueryAttention", packed, None, None, *others, *tables, **attrs)
    assert_round_trip(loaded(net, *outputs), call(4, 0), call(1, 4))


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    net = OnnxNet()
    operands = net.input(2, 5, 16), np.int64([3]), net.random(32, 2), net.random(32, 2)
    attrs = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
    model = loaded(net, net("com.microsoft:RotaryEmbedding", *operands, **attrs))
    assert_round_trip(model, *at((2, 5, 16), (1, 9, 16)))


def test_a_cell_with_peepholes_and_activations_of_its_own():
    net = OnnxNet()
    operands = net.input(5, 2, 3), net.random(1, 16, 3), net.random(1, 16, 4), *[None] * 4, net.random(1, 12)
    attrs = {"activations": ("HardSigmoid", "Tanh", "Softsign"), "activation_alpha": [0.3], "clip": 1.5}
    assert_round_trip(
        loaded(net, *net("LSTM", *operands, hidden_size=4, outputs=3, **attrs)), *at((5, 2, 3), (2, 4, 3))
    )


@pytest.mark.parametrize("op", [*BINARY, *PREDICATES])
def test_function_of_broadcast_tensors(op):
    is_on_bits = "bitwise" in op or "shift" in op
    numbers = np.int32([-7, -2, 0, 1, 3, 40]) if is_on_bits else np.float32([-7.5, -2, -0.25, 1, 3])
    if op.startswith("is") or op in ("fmax", "fmin"):
        numbers = np.float32([*numbers, np.nan, np.inf, -np.inf])
    arrays = [numbers[:, None], numbers][: 1 if op.startswith("is") or op == "logical_not" else 2]
    sketch = Sketch()
    model = sketch.model(sketch(op, *(sketch.input(*x.shape, dtype=x.dtype.name) for x in arrays)))
    assert_round_trip(model, dict(zip(sketch.feeds, arrays, strict=True)))


def test_a_shuffle_keeps_its_rows_whole(tmp_path):
    dnnlfuse.load(sym._shuffle(sym.Variable("x")), {}).save(
        path := tmp_path / "model.onnx", shapes={"x": (3, 2)}
    )
    rows = np.arange(100, dtype=np.float32).reshape(50, 2)
    [found] = run_unoptimized(path, {"x": rows})
    assert sorted(found.tolist()) == rows.tolist() != found.tolist()
