import pickle

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.graphs.serving import classifier, images
from testkit.onnx.nets import OnnxNet

BACKENDS = pytest.mark.parametrize("backend", ["ONEDNN", "NONE", "REFERENCE"])


@pytest.mark.parametrize("int8", [False, True])
def test_the_check_changes_neither_the_answer_nor_the_plan(int8):
    model, x = classifier(int8=int8), images(2, 20, 20)
    checked = dnnlfuse.load(model, check_finite=True)
    np.testing.assert_array_equal(checked(x), model(x))
    assert checked.explain({"data": x.shape}).to_dict() == model.explain({"data": x.shape}).to_dict()


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_feed_is_named(int8, bad):
    model, x = pickle.loads(pickle.dumps(classifier(8, int8, check_finite=True))), images(2, 8, 8)
    x[1, 2, 3, 4] = bad
    with pytest.raises(dnnlfuse.InputError, match=rf"input 'data' holds {bad} at \[1, 2, 3, 4\]"):
        model(x)
    assert np.isfinite(model(x[:1])).all()


@BACKENDS
def test_an_overflow_that_a_fused_relu_swallows_is_named(net, backend):
    y = net.conv(net.input(1, 8, 6, 6), 8, 8, positive=True, name="first")
    y = net.conv(sym.relu(y), 8, 8, name="second")
    net.params["constant0"] *= 1e10
    x = np.full((1, 8, 6, 6), -1e30, np.float32)
    assert np.isfinite(net.load(y, backend=backend)(x)).all()
    with pytest.raises(dnnlfuse.InputError, match=r"node 'first' .* first to produce -inf"):
        net.load(y, backend=backend, check_finite=True)(x)


def test_what_a_quantization_swallows_is_named(net):
    y = net.conv(sym.log(net.input(4, 32, 6, 6, positive=True), name="log"), 32, 32)
    model, x = dnnlfuse.quantize_net(net.load(y), calib_data=net.feeds["data"]), net.feeds["data"]
    x[0, 1, 2, 3] = 0
    assert np.isfinite(model(x)).all()
    with pytest.raises(dnnlfuse.InputError, match=r"node 'log' .* -inf at \[0, 1, 2, 3\]"):
        dnnlfuse.load(model, check_finite=True)(x)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_weight_is_blamed_on_its_layer(net, bad):
    y = sym.tanh(net.fc(net.input(2, 8), 8, 8, name="fc"))
    net.params["constant0"][3, 3] = bad
    with pytest.raises(dnnlfuse.InputError, match="node 'fc'"):
        net.load(y, check_finite=True).run(net.feeds)


def test_a_stored_mask_may_be_infinite_but_not_an_output(net):
    masked = sym.broadcast_add(net.input(2, 2), net.constant([[0, -np.inf]]), name="masked")
    np.testing.assert_allclose(
        net.load(sym.softmax(masked), check_finite=True)(np.ones((2, 2))), [[1, 0]] * 2
    )
    with pytest.raises(dnnlfuse.InputError, match="output 'masked_output' holds -inf"):
        net.load(masked, check_finite=True).run(net.feeds)


@pytest.mark.parametrize("int8", [False, True])
def test_unchecked_a_nan_reaches_no_other_sample_and_no_later_call(int8):
    model, x = classifier(int8=int8), images(3, 21, 21)
    expected, poisoned = model(x), x.copy()
    poisoned[1] = np.nan
    np.testing.assert_array_equal(model(poisoned)[::2], expected[::2])
    np.testing.assert_array_equal(model(x), expected)


def test_a_layer_that_is_planned_during_the_call_is_named():
    net = OnnxNet()
    x = net.input(4)
    kept = net("Compress", x, net("Less", x, np.float32(5)), axis=0)
    model = dnnlfuse.load(net.proto(net("Relu", net("Log", kept, name="log"))), check_finite=True)
    assert model([1, 9, 1, 9]).tolist() == [0, 0]
    with pytest.raises(dnnlfuse.InputError, match=r"node 'log' .* -inf at \[1\]"):
        model([1, 9, 0, 9])
