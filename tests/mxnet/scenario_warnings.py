"""Whenever MXNet runs an inference call that we were chosen for, one warning says why."""

import warnings
from contextlib import contextmanager

import pytest

from dnnlfuse.mxnet import launch
from testkit.mxnet.live import (
    OWN_BACKEND,
    VERSION_1,
    Lambda,
    array,
    assert_same,
    assert_serves,
    bound,
    checkpoint_of,
    images,
    mx,
    nn,
    only_version_1,
    runs_in_dnnlfuse,
    seeded,
    sequence,
    served,
    small_net,
    xp,
)


@contextmanager
def says(*causes):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    said = [str(each.message) for each in caught if "DNNLFUSE" in str(each.message)]
    assert len(said) == len(causes) and all(
        cause in text for cause, text in zip(causes, said, strict=True)
    ), said


@pytest.fixture
def choose(monkeypatch):
    return lambda backend="DNNLFUSE": monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", backend)


def test_a_block_that_is_not_hybridized(choose):
    net, with_graphs = small_net(), nn.Sequential()
    with_graphs.add(small_net(), nn.Activation("relu"))
    with_graphs[0].hybridize()
    choose()
    with says(), mx.autograd.record():
        net(images())
    with says("hybridize()"):
        net(images()), net(images()), net[0](images())
    with says(), runs_in_dnnlfuse():
        with_graphs(images())


def test_tracing_and_training_are_no_inference(choose):
    net = sequence(small_net(), nn.Flatten())
    choose()
    net.hybridize()
    with says():
        net(images())
        with mx.autograd.record():
            net(images())


def test_a_hook():
    net = served(small_net(), images())
    net.register_op_hook(lambda *_: None)
    with says("hook"):
        net(images()), net(images())


def test_parameters_that_change_at_every_call():
    net = served(seeded(nn.Dense(4), x := array(2, 3)), x)
    with says("change too often"):
        for _ in range(30):
            net.weight.data()[:] += 1
            net(x)


@only_version_1
def test_a_sparse_input():
    net = served(Lambda(lambda self, F, x: x * 2), x := array(2, 3))
    with says("sparse"):
        net(x.tostype("csr")), net(x), net(x.tostype("csr"))


def test_what_mxnet_rejects_too_gets_its_error_alone():
    net = served(small_net(), images())
    with says(), pytest.raises(mx.MXNetError):
        net(array(2, 4, 6, 6)).wait_to_read()


@only_version_1
def test_two_variables_of_one_name(choose):
    choose()
    executor = bound(mx.sym.var("x") - mx.sym.var("x"), [xp.ones(2), xp.zeros(2)])
    with says("one name"):
        assert_same(executor.forward(), executor.forward())


def test_mxnets_backend_under_the_variable_alone(choose):
    net, (symbol, arguments, states) = small_net(), checkpoint_of(small_net(), images())
    choose()
    net.optimize_for(images(), backend=OWN_BACKEND)
    executor = bound(symbol.get_backend_symbol(OWN_BACKEND), {**arguments, "data": images()}, states)
    with says(*["python -m dnnlfuse.mxnet"] * 2):
        net(images()), net(images()), executor.forward(), executor.forward()


@pytest.mark.parametrize("backend", ["MKLDNN", "ONEDNN"])
@pytest.mark.parametrize("variable", ["DNNLFUSE", "MKLDNN", "ONEDNN"])
def test_the_launcher_takes_what_is_given_to_mxnets_backend(choose, monkeypatch, backend, variable):
    net, expected = small_net(), small_net()(images())
    symbol, arguments, states = checkpoint_of(small_net(), images())
    monkeypatch.setattr(launch, "is_launched", True)
    choose(variable)
    with says():
        net.optimize_for(images(), backend=backend)
        assert_serves(net, lambda _: expected, images())
        for each in (symbol, symbol.get_backend_symbol(backend)):
            executor = bound(each, {**arguments, "data": images()}, states)
            assert_serves(executor.forward, lambda: [expected if VERSION_1 else expected.as_nd_ndarray()])


def test_a_launched_script_that_switches_fusion_off(choose, monkeypatch):
    symbol, arguments, states = checkpoint_of(small_net(), images())
    monkeypatch.setattr(launch, "is_launched", True)
    choose("NONE")
    with says("MXNET_SUBGRAPH_BACKEND=NONE"):
        bound(symbol, {**arguments, "data": images()}, states).forward()
