"""The contract of `load` and `Model`."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.model import program_of
from dnnlfuse.onednn.handles import Handle
from dnnlfuse.plan import weights
from testkit.checks import assert_close, assert_matches_reference, plan_of


@pytest.fixture
def classifier(net):
    y = net.batch_norm(net.conv(net.input(2, 32, 8, 8), 32, 64, name="conv"), 64)
    y = sym.Pooling(sym.relu(y, name="relu"), global_pool=True, pool_type="avg")
    return sym.SoftmaxOutput(net.fc(y, 64, 5, name="fc"), name="softmax")


def test_a_label_is_not_an_input_but_may_be_fed(net, classifier):
    model = net.load(classifier)
    assert (model.input_names, model.output_names) == (["data"], ["softmax_output"])
    assert_close(model.run({**net.feeds, "softmax_label": np.zeros(2)}), model.run(net.feeds), 0)


def test_a_call_takes_positions_or_names(net):
    a, b = net.input(2, 3, name="a"), net.input(2, 3, name="b")
    x, y = net.feeds.values()
    assert_close([net.load(a - b)(x, b=y)], [x - y])
    assert_close(net.load(a - b, b)(b=y, a=x), [x - y, y])
    with pytest.raises(dnnlfuse.InputError, match="both by position and by name"):
        net.load(a - b)(x, a=y)


def test_any_batch_and_image_size_works(net, classifier):
    model = net.load(classifier)
    for shape in [(1, 32, 5, 9), (3, 32, 8, 8), (0, 32, 4, 4), (1, 32, 1, 1)]:
        feeds = {"data": net.rng.standard_normal(shape, np.float32)}
        assert model.run(feeds)[0].shape == (shape[0], 5)
        assert_matches_reference(model, feeds)


@pytest.mark.parametrize("backend", ["ONEDNN", "REFERENCE"])
def test_results_belong_to_the_caller(net, backend):
    x = net.input(2, 4)
    y = net.fc(x, 4, 4)
    model = net.load(y, y, sym.Reshape(y, shape=(8,)), x, net.random(3), backend=backend)
    first = model.run(net.feeds)
    kept = [output.copy() for output in first]
    for output in model.run({"data": net.feeds["data"] * 2}):
        output[...] = 0
    assert_close(first, kept, 0)
    assert_close(model.run(net.feeds), kept, 0)
    arrays = [*first, net.feeds["data"]]
    assert not any(np.shares_memory(a, b) for index, a in enumerate(arrays) for b in arrays[:index])


def test_later_changes_to_the_params_are_not_seen(net, classifier):
    model, expected = net.load(classifier), net.load(classifier).run(net.feeds)
    for array in net.params.values():
        array[...] = 1
    assert_close(model.run(net.feeds), expected, 0)


def test_outputs_cuts_the_graph(net, classifier):
    model = net.load(classifier, outputs=["relu", "fc_output"])
    assert model.output_names == ["relu_output", "fc_output"]
    assert [output.shape for output in model.run(net.feeds)] == [(2, 64, 8, 8), (2, 5)]
    with pytest.raises(dnnlfuse.InputError, match="Did you mean 'relu'"):
        net.load(classifier, outputs=["rellu"])


def test_threads_share_a_model(net, classifier):
    model = net.load(classifier)
    images = [net.rng.standard_normal((1 + index % 3, 32, 8, 8), np.float32) for index in range(200)]
    expected = [model(image) for image in images]
    with ThreadPoolExecutor(6) as pool:
        assert_close(list(pool.map(model, images)), expected, 0)


def test_a_new_shape_reuses_packed_weights(net, classifier, monkeypatch):
    model = net.load(classifier, outputs=["relu"])
    model.run(net.feeds)
    monkeypatch.setattr(weights, "reordered", lambda *_: pytest.fail("the weights were packed again"))
    assert model(np.zeros((3, 32, 8, 8))).shape == (3, 64, 8, 8)


def test_buffers_are_reused_once_dead(net):
    y = net.input(1, 16, 32, 32)
    for _ in range(30):
        y = net.conv(y, 16, 16, kernel=(1, 1))
    plan = program_of(net.load(y)).plan_for((1, 16, 32, 32))
    assert plan._schedule.arena.size < 6 * net.feeds["data"].nbytes


def test_dropping_a_model_destroys_its_handles(net, classifier):
    def live_handles():
        return sum(issubclass(type(thing), Handle) for thing in gc.get_objects())

    net.load(classifier).run(net.feeds)
    gc.collect()
    before = live_handles()
    model = net.load(classifier)
    model.run(net.feeds)
    assert live_handles() > before
    del model
    assert live_handles() == before


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, "no value for 'data'"),
        ({"date": np.zeros(1)}, "Did you mean 'data'"),
        ({"data": np.zeros((1, 4, 8, 8))}, r"node 'conv'.*expected 32 input channels, got 4"),
        ({"data": np.zeros((32, 8, 8))}, r"node 'conv'.*rank 4.*batch axis"),
        ({"data": "image.png"}, "'data' holds"),
        (np.zeros(1), r"expected a mapping.*\{'data': \.\.\.\}"),
    ],
)
def test_a_bad_feed_is_named(net, classifier, feeds, message):
    with pytest.raises(dnnlfuse.InputError, match=message):
        net.load(classifier).run(feeds)


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 1.5}, {"precision": "f8"}, {"outputs": []}])
def test_a_bad_argument_is_a_value_error(net, classifier, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        net.load(classifier, **options)


def test_explain_keeps_names_as_text(net):
    name = "[bold]fc\x1b[2J"
    model = net.load(net.fc(net.input(1, 4), 4, 4, name=name))
    assert plan_of(model, net.feeds)["steps"][0]["nodes"] == [name]
    assert "[bold]fc\\x1b[2J" in str(model.explain(net.shapes))
