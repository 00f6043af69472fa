import json
from unittest import mock

import numpy as np
import pytest
from onnx import numpy_helper

import dnnlfuse
from dnnlfuse.graph.operators.custom import REGISTERED
from testkit.checks import assert_close, compute_steps, relative_error
from testkit.onnx.nets import OnnxNet

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
BACKENDS = pytest.mark.parametrize("backend", ["ONEDNN", "REFERENCE"])


@pytest.fixture(autouse=True)
def _own_registrations():
    with mock.patch.dict(REGISTERED):
        yield


@pytest.fixture
def load(tmp_path):
    """A model of one node, named `mine`."""

    def load(op="Custom", inputs=("data",), heads=(0,), params=None, backend=None, **attrs):
        nodes = [{"op": "null", "name": name} for name in inputs]
        attrs = {"op_type": "f", **attrs} if op == "Custom" else attrs
        nodes.append(
            {"op": op, "name": "mine", "attrs": attrs, "inputs": [[i, 0] for i in range(len(nodes))]}
        )
        path = tmp_path / "net-symbol.json"
        path.write_text(json.dumps({"nodes": nodes, "heads": [[len(inputs), head] for head in heads]}))
        return dnnlfuse.load(path, params, backend=backend)

    return load


@BACKENDS
@pytest.mark.parametrize("op", ["Custom", "f"])
def test_a_function_gets_arrays_and_attributes_at_any_shape(load, op, backend):
    @dnnlfuse.register_operator("f")
    def repeat(x, times, name):
        assert name == "n"
        return np.tile(x, int(times)).astype(np.float64), x.argmax(axis=1)

    model = load(op, heads=(0, 1), backend=backend, times="2", name="n", __lr_mult__="1")
    for x in (X, X.T):
        tiled, best = model(x)
        assert (tiled.dtype, best.dtype) == (np.float32, np.int64)
        assert_close([tiled, best], repeat(x, "2", "n"), 0)


def test_a_node_may_have_no_inputs(load):
    dnnlfuse.register_operator("f", lambda length: np.arange(float(length)))
    assert load(inputs=(), length="3")().tolist() == [0, 1, 2]


@BACKENDS
def test_a_function_cannot_change_feeds_weights_or_earlier_results(load, backend):
    kept = np.zeros_like(X)

    @dnnlfuse.register_operator("f")
    def careless(x, weight):
        np.add(x, weight, out=kept)
        x[:] = weight[:] = -1
        return kept

    model, feed = load(inputs=("data", "w"), params={"w": X}, backend=backend), X.copy()
    assert_close([model(feed), model(2 * feed), feed], [2 * X, 3 * X, X], 0)


def test_a_shape_rule_replaces_the_trial(load):
    dnnlfuse.register_operator("f", np.linalg.inv)
    with pytest.raises(dnnlfuse.Error, match=r"'mine'.*Singular.*shapes="):
        load()(X[:, :2])
    dnnlfuse.register_operator("f", np.linalg.inv, shapes=lambda shape: shape)
    assert_close([load()(X[:, :2])], [np.linalg.inv(X[:, :2])])


@BACKENDS
@pytest.mark.parametrize(
    ("function", "shapes", "complaint"),
    [
        (lambda x: next(iter(())) if x.any() else x, None, "raised StopIteration"),
        (lambda x: x[:1] if x.any() else x, None, r"returned float32\[1, 3\], where float32\[2, 3\]"),
        (lambda x: x if x.any() else x.astype(int), None, "where int64"),
        (lambda x: (x, x) if x.any() else x, None, "returned 2 result"),
        (lambda x: None, None, "must return arrays"),
        (lambda x: (), None, "gives 0 result"),
        (lambda x: x, lambda shape: (3, 2), r"where float32\[3, 2\]"),
        (lambda x: x, lambda shape: (-1, 2), "negative size"),
        (lambda x: x, lambda shape: None, "shapes= rule"),
    ],
)
def test_a_faulty_function_gives_an_error_that_names_the_node(load, function, shapes, complaint, backend):
    dnnlfuse.register_operator("f", function, shapes=shapes)
    with pytest.raises(dnnlfuse.Error, match=f"'mine'.*{complaint}"):
        load(backend=backend)(X)


@pytest.mark.parametrize("op", ["Custom", "f"])
def test_a_refusal_names_the_way_out(load, op):
    with pytest.raises(dnnlfuse.UnsupportedError, match=r"'mine'.*register_operator"):
        load(op)


def test_a_built_in_operator_is_never_replaced(load):
    dnnlfuse.register_operator("relu", np.negative)
    assert_close([load("relu")(X), load(op_type="relu")(X)], [X, -X], 0)


@pytest.mark.parametrize("arguments", [(np.abs,), ("", np.abs), ("f", 3)])
def test_bad_registrations_are_refused(arguments):
    with pytest.raises(dnnlfuse.InputError):
        dnnlfuse.register_operator(*arguments)


def test_a_quantized_and_saved_model_asks_for_its_function(net, tmp_path):
    dnnlfuse.register_operator("f", lambda x, alpha, beta: np.sin(x) * float(alpha) + float(beta))
    middle = dnnlfuse.sym.hard_sigmoid(net.conv(net.input(4, 8, 9, 9), 8, 8), alpha=2, beta=1, name="mine")
    path = tmp_path / "net-symbol.json"
    path.write_text(net.conv(middle, 8, 8).tojson().replace('"hard_sigmoid"', '"f"'))
    model, x = dnnlfuse.load(path, net.params), net.feeds["data"]
    dnnlfuse.quantize_net(model, calib_data=x).save(tmp_path / "net.dnnlfuse")

    small = dnnlfuse.load(tmp_path / "net.dnnlfuse")
    steps = [(step["op"], step["precision"]) for step in compute_steps(small, net.feeds)]
    assert (steps.count(("conv", "int8")), steps.count(("custom_call", "f32"))) == (2, 1)
    assert relative_error(small(x), model(x)) < 0.03
    del REGISTERED["f"]
    with pytest.raises(dnnlfuse.UnsupportedError, match=r"'mine'.*register_operator\('f'"):
        dnnlfuse.load(tmp_path / "net.dnnlfuse")


@BACKENDS
@pytest.mark.parametrize("shapes", [None, lambda x, absent, w, **_: [x, w] if absent is None else None])
def test_an_onnx_node_gets_typed_attributes_and_survives_saving(backend, shapes, tmp_path):
    attributes = {"n": 2, "gain": 0.5, "mode": "é", "axes": (1, 0), "bounds": (0.25, np.inf), "names": ("a",)}

    @dnnlfuse.register_operator("com.example:Mix", shapes=shapes)
    def mix(x, absent, weight, **given):
        assert (absent, repr(sorted(given.items()))) == (None, repr(sorted(attributes.items())))
        return x * weight, -weight

    net = OnnxNet()
    product, negated = net("com.example:Mix", net.fed(X), None, X[0], outputs=2, **attributes)
    dnnlfuse.load(net.proto(net("Neg", product), negated)).save(tmp_path / "net.dnnlfuse")
    model = dnnlfuse.load(tmp_path / "net.dnnlfuse", backend=backend)
    for x in (X, X[:1]):
        assert_close(model(x), [-x * X[0], -X[0]], 0)


def test_a_standard_onnx_operator_can_be_supplied_and_is_not_folded():
    rng, net = np.random.default_rng(0), OnnxNet()
    dnnlfuse.register_operator("RandomNormalLike", lambda x: rng.standard_normal(x.shape))
    model = dnnlfuse.load(net.proto(net("Add", net.fed(X), net("RandomNormalLike", X))))
    assert (model(X) != model(X)).all()


@pytest.mark.parametrize("op", ["Relu", "Celu"])
def test_an_onnx_translation_or_body_is_never_replaced(op):
    dnnlfuse.register_operator(op, np.negative)
    net = OnnxNet()
    net.check(net(op, net.input(2, 3)))


def test_an_onnx_refusal_gives_the_name_to_register_or_the_attribute():
    net = OnnxNet()
    proto = net.proto(net("com.example:Op", net.fed(X), name="mine", table=numpy_helper.from_array(X)))
    dnnlfuse.register_operator("Op", np.negative)
    with pytest.raises(dnnlfuse.UnsupportedError, match=r"'mine'.*register_operator\('com.example:Op'"):
        dnnlfuse.load(proto)
    dnnlfuse.register_operator("com.example:Op", np.negative)
    with pytest.raises(dnnlfuse.UnsupportedError, match=r"'mine'.*'table'"):
        dnnlfuse.load(proto)
