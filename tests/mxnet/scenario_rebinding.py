"""A new shape or a new executor reuses the model of the same graph and parameters."""

import gc
import weakref
from unittest import mock

import pytest

import dnnlfuse
from testkit.mxnet.live import (
    VERSION_1,
    array,
    assert_same,
    model_of,
    mx,
    nn,
    only_version_1,
    runs_in_dnnlfuse,
    seeded,
)

SIZES = (12, 9, 7, 12)


@pytest.fixture(autouse=True)
def _chosen(monkeypatch):
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "DNNLFUSE")
    gc.collect()  # Of other tests' executors, whose models would be shared.


@pytest.fixture
def builds():
    kind = dnnlfuse.mxnet.translation.LiveSymbol
    with mock.patch.object(kind, "to_model", autospec=True, side_effect=kind.to_model) as to_model:
        yield to_model


def network(activation="relu"):
    """Its last operator has a new name each time."""
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
    return mx.sym.Activation(x, act_type=activation)


def nd(*shape, seed=0):
    return array(*shape, seed=seed).as_nd_ndarray()


def image(size):
    return nd(1, 3, size, size)


def parameters(seed=0):
    return {"conv_weight": nd(4, 3, 3, 3, seed=seed), "conv_bias": nd(4, seed=seed)}


def expected(size, values, activation="relu"):
    x = mx.nd.Convolution(
        image(size), values["conv_weight"], values["conv_bias"], kernel=(3, 3), num_filter=4
    )
    return mx.nd.Activation(x, act_type=activation)


def bind(symbol, size, values):
    return (symbol.bind if VERSION_1 else symbol._bind)(mx.cpu(), {"data": image(size), **values})


def answer(executor):
    with runs_in_dnnlfuse():
        return executor.forward()[0]


@pytest.mark.parametrize("arrays", ["the same", "equal"])
def test_binding_again(arrays, builds):
    symbol, values = network(), parameters()
    for size in SIZES:
        given = values if arrays == "the same" else parameters()
        assert_same(answer(bind(symbol, size, given)), expected(size, values))
    assert builds.call_count == 1


def test_a_change_between_bindings_is_seen(builds):
    symbol, values = network(), parameters()
    for size in SIZES:
        values["conv_weight"][3, 2, 1, 0] += 1
        assert_same(answer(bind(symbol, size, values)), expected(size, values))
    assert builds.call_count == len(SIZES)


def test_executors_that_share_a_model_part_when_one_changes(builds):
    symbol, values, others = network(), parameters(), parameters()
    first, second = bind(symbol, 9, values), bind(symbol, 7, others)
    assert model_of(first) is model_of(second)
    with mock.patch.object(dnnlfuse.mxnet.changes, "_same_bits", side_effect=AssertionError):
        for executor in (first, second, first):
            answer(executor)
    second.arg_dict["conv_bias"][:] = others["conv_bias"] = nd(4, seed=1)
    assert_same(answer(second), expected(7, others))
    assert_same(answer(first), expected(9, values))
    assert model_of(bind(symbol, 12, parameters())) is model_of(first)
    assert builds.call_count == 2


def test_another_graph_with_the_same_parameters_has_its_own_model():
    values = parameters()
    executors = {name: bind(network(name), 7, values) for name in ("relu", "tanh")}
    for name, executor in executors.items():
        assert_same(answer(executor), expected(7, values, name))


def test_a_symbol_that_is_changed_in_place():
    symbol, values = network(), parameters()
    answer(bind(symbol, 7, values))
    symbol._compose(data=-mx.sym.var("data"))
    negated = {**values, "conv_weight": -values["conv_weight"]}
    assert_same(answer(bind(symbol, 7, values)), expected(7, negated))


def test_other_settings_have_their_own_model(monkeypatch):
    symbol, values = network(), parameters()
    model = model_of(bind(symbol, 7, values))
    monkeypatch.setattr(dnnlfuse.mxnet.translation, "default_thread_count", lambda: 77)
    assert model_of(bind(symbol, 7, values)) is not model


def test_a_symbol_keeps_only_its_last_model_and_nothing_outlives_it():
    symbol = network()
    models = [weakref.ref(model_of(bind(symbol, 7, parameters(seed)))) for seed in range(3)]
    assert [model() is not None for model in models] == [False, False, True]
    del symbol
    assert models[-1]() is None


@only_version_1
def test_feed_forward_on_an_image_pyramid(builds):
    values = parameters()
    net = mx.model.FeedForward(network(), mx.cpu(), arg_params=values, aux_params={})
    for size in SIZES:
        with runs_in_dnnlfuse():
            assert_same(mx.nd.array(net.predict(image(size).asnumpy())), expected(size, values))
    assert builds.call_count == 1
    values["conv_bias"] += 1
    assert_same(mx.nd.array(net.predict(image(8).asnumpy())), expected(8, values))


@only_version_1
@pytest.mark.parametrize("how", ["forward", "reshape", "force_rebind"])
def test_a_module_on_new_shapes(how, builds):
    module = mx.mod.Module(network(), label_names=None)
    module.bind([("data", image(8).shape)], for_training=False)
    module.set_params(parameters(), {})
    for size in SIZES:
        shapes = [("data", image(size).shape)]
        if how == "reshape":
            module.reshape(shapes)
        elif how == "force_rebind":
            module.bind(shapes, for_training=False, force_rebind=True)
        with runs_in_dnnlfuse():
            module.forward(mx.io.DataBatch([image(size)]))
        assert_same(module.get_outputs()[0], expected(size, parameters()))
    assert builds.call_count == 1


@only_version_1
def test_buckets_of_one_graph(builds):
    module = mx.mod.BucketingModule(lambda _: (network(), ["data"], None), default_bucket_key=12)
    module.bind([("data", image(12).shape)], for_training=False)
    for seed in range(2):
        module.set_params(parameters(seed), {})
        for size in SIZES:
            shapes = [("data", image(size).shape)]
            with runs_in_dnnlfuse():
                module.forward(mx.io.DataBatch([image(size)], bucket_key=size, provide_data=shapes))
            assert_same(module.get_outputs()[0], expected(size, parameters(seed)))
    assert builds.call_count == 2


def test_a_hybridized_block_on_new_shapes(builds):
    net, plain = (seeded(nn.Conv2D(4, 3), array(1, 3, 8, 8)) for _ in range(2))
    net.hybridize()
    for size in SIZES:
        with runs_in_dnnlfuse():
            assert_same(net(array(1, 3, size, size)), plain(array(1, 3, size, size)))
    assert builds.call_count == 1
