"""`quantize_net` on blocks."""

import copy
import pickle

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
    int8_error,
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

TOLERANCE = 0.04


def loader(*arrays):
    return mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(*arrays), batch_size=8)


CALIBRATION = {
    "DataLoader": loader,
    "DataLoader with labels": lambda x: loader(x, xp.zeros(len(x))),
    "DataIter": lambda x: mx.io.NDArrayIter(x.asnumpy(), np.zeros(len(x)), batch_size=8),
    "list": lambda x: [x[:8], x[8:]],
    "generator": lambda x: (part for part in (x[:8], x[8:])),
    "one array": lambda x: x,
    "NumPy": lambda x: [x.asnumpy().astype(np.float64)],
    "mapping": lambda x: [{"data": x}],
}


def assert_int8(block, plain, x, name="data"):
    steps = model_of(block).explain({name: x.shape}).to_dict()["steps"]
    assert {step["precision"] for step in steps if step["op"] in ("conv", "fc")} == {"int8"}
    assert int8_error(block(x), plain(x)) < TOLERANCE


@pytest.mark.parametrize("form", CALIBRATION)
def test_each_form_of_calibration_data(form):
    net = small_net()
    block = dnnlfuse.quantize_net(net, calib_data=CALIBRATION[form](images(16)))
    assert isinstance(block, mx.gluon.Block)
    assert not net._active and not net._cached_graph
    assert_int8(block, net, images(16))


def test_without_data_and_with_deferred_initialization():
    net = small_layers()
    net.initialize(mx.init.Xavier())
    mx.random.seed(0)
    assert_int8(dnnlfuse.quantize_net(net, data_shapes=[(2, 3, 6, 6)]), net, images())


def test_a_symbol_block(tmp_path):
    served(small_net(), images()).export(str(tmp_path / "net"))
    net = mx.gluon.SymbolBlock.imports(
        str(tmp_path / "net-symbol.json"), "data", str(tmp_path / "net-0000.params")
    )
    assert_int8(dnnlfuse.quantize_net(net, calib_data=loader(images(16), xp.zeros(16))), net, images(16))


def test_inputs_keep_their_order_and_outputs_their_structure():
    inputs = array(16, 6), 5 * array(16, 9, seed=1)
    net = seeded(
        Lambda(lambda self, F, x, y: [self.b(y), [self.a(x)]], a=nn.Dense(8), b=nn.Dense(8)), *inputs
    )
    block = dnnlfuse.quantize_net(net, calib_data=loader(*inputs))
    (first, [second]), (first_float, [second_float]) = block(*inputs), net(*inputs)
    assert max(int8_error(first, first_float), int8_error(second, second_float)) < TOLERANCE


def test_labels_that_land_in_arguments_for_training(tmp_path):
    x, labels = images(16), xp.zeros(16)
    net = Lambda(lambda self, F, x, boxes=None, classes=None: self.net(x), net=small_net())
    block = dnnlfuse.quantize_net(net, calib_data=loader(x, labels, labels))
    assert_int8(block, net, x, name="data0")
    assert_same(block(x, labels, labels), block(x))
    with pytest.raises(dnnlfuse.InputError, match="takes 1 array"):
        block(x, labels, labels, labels)
    block.export(str(tmp_path / "net"))
    assert list(dnnlfuse.load(tmp_path / "net-symbol.json").input_names) == ["data"]
    assert model_of(block) is model_of(block)
    [scores] = model_of(block).run({"data0": x.asnumpy()})
    np.testing.assert_allclose(scores, block(x).asnumpy(), atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda self, F, x, unread: self.net(x),
        lambda self, F, x, unread=None: self.net(x) * (1 if unread is None else 2),
    ],
    ids=["required", "chooses the graph"],
)
def test_an_unread_argument_that_cannot_be_left_out(function):
    x, unread, net = images(16), xp.zeros(16), Lambda(function, net=small_net())
    block = dnnlfuse.quantize_net(net, calib_data=loader(x, unread))
    assert int8_error(block(x, unread), net(x, unread)) < TOLERANCE
    with pytest.raises(dnnlfuse.InputError, match="takes 2 array"):
        block(x)


@pytest.mark.skipif(VERSION_1, reason="MXNet 1's arrays have at least one axis")
def test_a_scalar_output():
    x = array(16, 6)
    net = seeded(Lambda(lambda self, F, x: (self.a(x) ** 2).sum(), a=nn.Dense(8)), x)
    answer = dnnlfuse.quantize_net(net, calib_data=x)(x)
    assert answer.shape == () and int8_error(answer, net(x)) < TOLERANCE


@only_version_1
def test_numpy_mode(tmp_path):
    with mx.util.np_shape(), mx.util.np_array():
        net, x = sequence(nn.Dense(8, activation="relu"), nn.Dense(4)), array(16, 6).as_np_ndarray()
        mx.random.seed(0)
        net.initialize()
        block = dnnlfuse.quantize_net(net, calib_data=x)
        assert int8_error(block(x), net(x)) < TOLERANCE
        block.export(prefix := str(tmp_path / "net"))
        imported = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")
        expected = block(x)
        assert_serves(imported, lambda _: expected, x)


def test_a_metric_gets_blocks():
    net, x = small_net(), images(16)
    block = dnnlfuse.quantize_net(
        net, calib_data=x, max_error=1e-4, metric=lambda b: int8_error(b(x), net(x))
    )
    assert int8_error(block(x), net(x)) <= 1e-4


@pytest.mark.parametrize("hybridizes", [False, True])
def test_a_child_beside_its_float_original(hybridizes):
    net, x = small_net(), images(16)
    block = dnnlfuse.quantize_net(net, calib_data=x)
    expected = net(x) - block(x)
    whole = sequence(Lambda(lambda self, F, x: self.net(x) - self.block(x), net=net, block=block))
    whole.hybridize(hybridizes)
    with runs_in_dnnlfuse():
        assert_same(whole(x), expected)


@pytest.mark.skipif(VERSION_1, reason="MXNet 1 refuses two parameters of one name")
def test_two_children_whose_parameters_have_the_same_names():
    first, x = dnnlfuse.quantize_net(small_net(), calib_data=images(16)), images()
    second = copy.deepcopy(first)
    next(p for name, p in second.collect_params().items() if "float32" in name).data()[:] = 1
    expected = first(x) - second(x)
    whole = Lambda(lambda self, F, x: self.first(x) - self.second(x), first=first, second=second)
    whole.hybridize()
    assert_same(whole(x), expected)


def test_the_kind_of_block_that_a_metric_gets_and_that_old_pickles_hold():
    candidates, x = [], images(16)
    block = dnnlfuse.quantize_net(
        small_net(), calib_data=x, max_error=1, metric=lambda b: candidates.append(b) or 0
    )
    content = pickle.dumps(candidates[0])
    assert b"_blank_int8_block" in content
    assert_same(pickle.loads(content)(x), block(x))
    with pytest.raises(dnnlfuse.UnsupportedError, match="model_of"):
        candidates[0].export("net")


def test_what_scripts_do_with_the_result(tmp_path):
    block, x = dnnlfuse.quantize_net(small_net(), calib_data=images(16)), images()
    expected = block(x)
    block.hybridize(static_alloc=True, static_shape=True)
    assert_same(copy.deepcopy(block)(x), expected)
    assert_same(pickle.loads(pickle.dumps(block))(x), expected)
    model_of(block).save(tmp_path / "int8.dnnlfuse")
    assert_same(xp.array(dnnlfuse.load(tmp_path / "int8.dnnlfuse")(x)), expected)
    assert_same(block(x.astype("float64")), expected)
    assert model_of(block).quantization_report.layers
    block.optimize_for(x, backend=OWN_BACKEND)
    assert_serves(block, lambda _: expected, x)
    block.save_parameters(str(tmp_path / "saved"))
    other = copy.deepcopy(block)
    for parameter in other.collect_params().values():
        parameter.data()[:] = 1
    assert int8_error(other(x), expected) > 1
    other.load_parameters(str(tmp_path / "saved"))
    assert_same(other(x), expected)
    with pytest.warns(UserWarning, match="no gradient"), mx.autograd.record():
        block(x)


@pytest.mark.parametrize(
    ("make", "data", "complaint"),
    [
        (small_net, list, "is empty"),
        (small_net, lambda: None, "needs calib_data"),
        (small_net, lambda: 3, "not int"),
        (small_net, lambda: [{"image": images()}], "has no 'data0'"),
        (small_net, lambda: [images(), images() * np.nan], "batch 1.*NaN"),
        (nn.Sequential, images, "not a HybridBlock"),
        (lambda: dnnlfuse.quantize_net(small_net(), calib_data=images()), images, "already quantized"),
    ],
)
def test_refusals(make, data, complaint):
    with pytest.raises(dnnlfuse.InputError, match=complaint):
        dnnlfuse.quantize_net(make(), calib_data=data())


@pytest.mark.parametrize("name", ["quantize_net", "quantize_net_v2"][: 1 + VERSION_1])
@pytest.mark.parametrize("chosen_by", ["the variable", "optimize_for"])
def test_mxnets_quantize_net_with_the_backend_chosen(name, chosen_by, monkeypatch):
    net = small_net()
    if chosen_by == "the variable":
        monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "DNNLFUSE")
    else:
        served(net, images())
    quantize = getattr(mx.contrib.quantization, name)
    block = quantize(
        net, "auto", calib_data=loader(images(16), xp.zeros(16)), calib_mode="naive", ctx=mx.cpu()
    )
    assert_int8(block, small_net(), images(16))
    with runs_in_dnnlfuse():
        block(images())


def test_mxnets_quantize_net_is_otherwise_its_own():
    with runs_in_mxnet():
        block = mx.contrib.quantization.quantize_net(
            small_net(), calib_data=loader(images(16), xp.zeros(16)), calib_mode="naive"
        )
    assert isinstance(block, mx.gluon.SymbolBlock)


def test_mxnet_quantizes_a_graph_that_we_cannot_run(monkeypatch):
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "DNNLFUSE")
    x = array(16, 8)
    net = seeded(Lambda(lambda self, F, x: F.linalg.det(self.a(x).reshape((-1, 2, 2))), a=nn.Dense(4)), x)
    expected = net(x)
    with pytest.warns(UserWarning, match="MXNet's quantizer.*det"):
        block = mx.contrib.quantization.quantize_net(
            net, calib_data=loader(x, xp.zeros(16)), calib_mode="naive"
        )
    assert isinstance(block, mx.gluon.SymbolBlock)
    np.testing.assert_allclose(block(x).asnumpy(), expected.asnumpy(), atol=0.2)
