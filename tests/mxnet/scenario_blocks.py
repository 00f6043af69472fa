"""Choosing the backend for a block, and what stays as it was."""

import copy
import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnlfuse
from testkit.mxnet.live import (
    OWN_BACKEND,
    VERSION_1,
    Lambda,
    array,
    assert_same,
    assert_serves,
    images,
    model_of,
    mx,
    nn,
    only_version_1,
    runs_in_dnnlfuse,
    runs_in_mxnet,
    seeded,
    sequence,
    served,
    small_layers,
    small_net,
    xp,
)


def test_optimize_for_fuses_and_takes_any_batch():
    net = served(small_net(), images())
    steps = model_of(net).explain({"data": (2, 3, 6, 6)}).to_dict()["steps"]
    assert [step["post_ops"] for step in steps if step["op"] == "conv"] == [["relu"]]
    for batch in (2, 1, 5):
        assert_serves(net, small_net(), images(batch))


@only_version_1
def test_hybridize_names_the_backend_and_takes_it_back():
    net, plain = small_net(), small_net()
    net.hybridize(backend="DNNLFUSE", static_alloc=True, static_shape=True)
    assert_serves(net, plain, images())
    net.hybridize()
    with runs_in_mxnet():
        assert_same(net(images()), plain(images()))


def test_a_block_that_names_no_backend_stays_in_mxnet():
    net = small_net()
    net.hybridize()
    with runs_in_mxnet():
        net(images())
    assert model_of(net) is model_of(small_net()) is model_of("a string") is None


def test_the_variable_covers_blocks_and_symbol_blocks(monkeypatch, tmp_path):
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "DNNLFUSE")
    net = small_net()
    net.hybridize()
    assert_serves(net, small_net(), images())
    net.export(str(tmp_path / "net"))
    imported = mx.gluon.SymbolBlock.imports(
        str(tmp_path / "net-symbol.json"), "data", str(tmp_path / "net-0000.params")
    )
    with runs_in_dnnlfuse():
        answer = imported(images()).asnumpy()
    np.testing.assert_array_equal(answer, net(images()).asnumpy())


@pytest.mark.parametrize("first", ["the variable", "optimize_for"])
def test_mxnets_own_backend_keeps_its_meaning(monkeypatch, first):
    net = small_net()
    if first == "the variable":
        monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "DNNLFUSE")
    else:
        served(net, images())
    net.optimize_for(images(), backend=OWN_BACKEND)
    with runs_in_mxnet():
        assert_same(net(images()), small_net()(images()))
    assert "_sg_" in net._cached_graph[1].tojson()


def test_deferred_initialization():
    net, plain = small_layers(), small_layers()
    for each in (net, plain):
        each.initialize(mx.init.Constant(0.1))
    assert_serves(served(net, images()), plain, images())


def test_nested_inputs_and_outputs_and_the_order_of_inputs():
    def build():
        def function(self, F, pair, z):
            return [self.dense(z) - pair[1], [pair[0] * 2, z]]

        return seeded(Lambda(function, dense=nn.Dense(4)), *inputs)

    inputs = [array(2, 3), array(2, 4, seed=1)], array(2, 5, seed=2)
    net = build()
    net.optimize_for(*inputs, backend="DNNLFUSE")
    assert_serves(net, build(), *inputs)
    assert model_of(net).input_names == ["data0", "data1", "data2"]


def test_results_are_the_callers_and_inputs_are_untouched():
    net, x = served(small_net(), images()), images()
    first = net(x)
    kept = first.asnumpy()
    net(images(seed=1))[:] = 0
    np.testing.assert_array_equal(first.asnumpy(), kept)
    assert_same(x, images())


def test_inputs_that_are_pending_blocked_or_slices():
    stem = seeded(nn.Conv2D(16, 1), array(4, 16, 6, 6))
    net, plain = (seeded(nn.Conv2D(8, 3), array(4, 16, 6, 6)) for _ in range(2))
    served(net, array(4, 16, 6, 6))
    for seed in range(3):
        with runs_in_dnnlfuse(2):
            answers = net(stem(array(4, 16, 6, 6, seed=seed))), net(stem(array(4, 16, 6, 6, seed=seed))[1:3])
        x = stem(array(4, 16, 6, 6, seed=seed))
        assert_same(answers, (plain(x), plain(x[1:3])))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float16", "float64"])
def test_inputs_of_other_dtypes(dtype):
    def build():
        return seeded(
            Lambda(lambda self, F, x: [self.dense(x.astype("float32")), x + x], dense=nn.Dense(3)), x
        )

    x = xp.array([[1, 2, 3], [4, 5, 100]], dtype=dtype)
    net = served(build(), x)
    assert_serves(net, build(), x)
    assert_serves(net, build(), x.astype("float32"))


@pytest.mark.parametrize("bad", [lambda: images().astype("float64"), lambda: array(2, 4, 6, 6)])
def test_what_mxnet_rejects_gets_mxnets_error(bad):
    net = served(small_net(), images())
    with pytest.raises(mx.MXNetError):
        net(bad()).wait_to_read()
    assert_serves(net, small_net(), images())


def test_a_cast_block_runs_in_mxnet_until_it_is_cast_back():
    def hybridize_again():
        if not VERSION_1:  # There, a cast undoes hybridization.
            net.hybridize()

    net, plain = (seeded(nn.Dense(4), array(2, 3)) for _ in range(2))
    served(net, array(2, 3))(array(2, 3))
    for each in (net, plain):
        each.cast("float64")
    hybridize_again()
    x = array(2, 3).astype("float64")
    with pytest.warns(UserWarning, match="float64"), runs_in_mxnet():
        assert_same(net(x), plain(x))
    for each in (net, plain):
        each.cast("float32")
    hybridize_again()
    assert_serves(net, plain, array(2, 3))


@only_version_1
def test_numpy_mode():
    mx.npx.set_np()
    try:
        net = Lambda(lambda self, F, x: [self.dense(x), x.sum()], dense=nn.Dense(4, activation="relu"))
        net.initialize()
        x = array(2, 3).as_np_ndarray()
        expected = net(x)
        assert_serves(served(net, x), lambda _: expected, x)
    finally:
        mx.npx.reset_np()


@only_version_1
def test_sparse_inputs_go_to_mxnet():
    net = served(Lambda(lambda self, F, x: x * 2), array(2, 3))
    with runs_in_mxnet():
        assert net(array(2, 3).tostype("csr")).stype == "csr"


def test_an_operator_that_we_lack_runs_in_mxnet_with_one_warning():
    def build():
        return Lambda(lambda self, F, x: F.linalg.det(x))

    x = array(2, 3, 3)
    net = served(build(), x)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for given in (x, x, x[:1]):
            assert_same(net(given), build()(given))
    [warning] = [each for each in caught if "DNNLFUSE" in str(each.message)]
    assert "det" in str(warning.message) and "outputs=" not in str(warning.message)
    assert warning.filename == __file__
    assert model_of(net) is None


@pytest.mark.skipif(VERSION_1, reason="only MXNet 2 builds a block again for a dynamic shape")
def test_a_shape_that_depends_on_values():
    net = served(Lambda(lambda self, F, x: mx.npx.nonzero(x)), array(2, 3))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for x in (xp.array([[1, 0, 2]]), xp.array([[0, 0, 2]])):
            assert_same(net(x), mx.npx.nonzero(x))


def test_forward_hooks_fire_as_in_a_plain_hybridized_block():
    def calls_seen(prepare):
        net, seen = small_net(), []
        prepare(net)
        net(images())
        net.register_forward_pre_hook(lambda block, inputs: seen.append(inputs[0]))
        net.register_forward_hook(lambda block, inputs, output: seen.append(output))
        net(images())
        return seen

    assert_same(calls_seen(lambda net: served(net, images())), calls_seen(lambda net: net.hybridize()))


def test_an_operator_hook_sees_inner_results():
    net, seen = served(small_net(), images()), []
    net.register_op_hook(lambda name, operator, result: seen.append(str(operator)))
    with warnings.catch_warnings(), runs_in_mxnet():
        warnings.simplefilter("ignore")
        net(images()).wait_to_read()
    assert any("BatchNorm" in operator for operator in seen)


def test_export_and_save_parameters_write_plain_files(tmp_path):
    net = served(small_net(), images())
    net(images())
    net.export(str(tmp_path / "net"))
    text = (tmp_path / "net-symbol.json").read_text()
    assert "DNNLFUSE" not in text
    assert "BatchNorm" in [node["op"] for node in json.loads(text)["nodes"]]
    net.save_parameters(str(tmp_path / "saved"))
    other = small_net(seed=1)
    other.load_parameters(str(tmp_path / "saved"))
    assert_serves(net, other, images())
    model_of(net).save(tmp_path / "net.dnnlfuse")
    for file in ("net.dnnlfuse", "net-symbol.json"):
        assert_same(xp.array(dnnlfuse.load(tmp_path / file)(images())), other(images()))


def test_a_deep_copy_is_served_and_has_parameters_of_its_own():
    x = array(2, 3)
    net, plain = (seeded(nn.Dense(4, use_bias=False), x) for _ in range(2))
    served(net, x)(x)
    twin = copy.deepcopy(net)
    twin.weight.data()[:] = 0
    assert_serves(twin, lambda _: xp.zeros((2, 4)), x)
    assert_serves(net, plain, x)


def test_threads_share_a_block():
    net, plain = served(small_net(), images()), small_net()
    inputs = [images(1 + seed % 3, seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(net, inputs)), list(map(plain, inputs)))


def test_a_recurrent_layer():
    net, plain = (seeded(sequence(mx.gluon.rnn.LSTM(4)), array(3, 2, 5)) for _ in range(2))
    assert_serves(served(net, array(3, 2, 5)), plain, array(3, 2, 5))


def test_numpy_integers_in_a_kernel_size():
    net = seeded(nn.Conv2D(np.int64(2), (np.int64(3), np.int64(3))), images())
    expected = net(images())
    assert_serves(served(net, images()), lambda _: expected, images())
