"""For scenarios that drive MXNet 1.9.1 or 2.0 with the backend registered. Never import this in a test."""

import importlib
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import dnnlfuse.mxnet
from dnnlfuse import Model

mx = importlib.import_module("mxnet")  # Only now can it be imported.
nn = mx.gluon.nn
model_of = dnnlfuse.mxnet.model_of
VERSION_1 = mx.__version__.startswith("1.")
OWN_BACKEND = "MKLDNN" if VERSION_1 else "ONEDNN"
only_version_1 = pytest.mark.skipif(not VERSION_1, reason="MXNet 2 has no such entry point")
xp = mx.nd if VERSION_1 else mx.np


def array(*shape, seed=0):
    return xp.array(np.random.default_rng(seed).standard_normal(shape, np.float32))


class Lambda(mx.gluon.HybridBlock):
    """Computes `function(self, F, *inputs)`, where F has operators in the version's own spelling."""

    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            setattr(self, name, child)

    if VERSION_1:

        def hybrid_forward(self, F, *inputs):
            return self.function(self, F, *inputs)
    else:

        def forward(self, *inputs):
            return self.function(self, mx.np, *inputs)


def sequence(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


def seeded(net, *inputs, seed=0):
    """Every parameter gets values of its own, so that a missed bias or statistic shows."""
    net.initialize()
    net(*inputs)
    rng = np.random.default_rng(seed)
    for name, parameter in net.collect_params().items():
        shape = parameter.shape
        values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) if shape[1:] else 4)
        parameter.set_data(
            xp.array(np.abs(values) + 0.5 if name.endswith("var") else values, dtype="float32")
        )
    return net


def small_layers():
    return sequence(nn.Conv2D(16, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Dense(5))


def small_net(seed=0):
    return seeded(small_layers(), images(), seed=seed)


def images(batch=2, seed=0):
    return array(batch, 3, 6, 6, seed=seed)


def served(net, *inputs):
    net.optimize_for(*inputs, backend="DNNLFUSE")
    return net


@contextmanager
def runs_in_dnnlfuse(calls=1):
    with mock.patch.object(Model, "run", autospec=True, side_effect=Model.run) as run:
        yield
    assert run.call_count == calls


def runs_in_mxnet():
    return runs_in_dnnlfuse(calls=0)


def assert_same(actual, expected):
    """In structure, class, dtype, shape and values."""
    assert type(actual) is type(expected)
    if isinstance(expected, list | tuple):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual.asnumpy(), expected.asnumpy(), rtol=1e-4, atol=2e-5)


def assert_serves(net, plain, *inputs):
    with runs_in_mxnet():
        expected = plain(*inputs)
    with runs_in_dnnlfuse():
        assert_same(net(*inputs), expected)


def int8_error(actual, expected):
    assert type(actual) is type(expected)
    return np.linalg.norm(actual.asnumpy() - expected.asnumpy()) / np.linalg.norm(expected.asnumpy())


def checkpoint_of(net, *inputs):
    """Its symbol, its arguments and its auxiliary states."""
    net.hybridize()
    net(*inputs)
    if VERSION_1:
        symbol, named = net._cached_graph[1], {name: p.data() for name, p in net.collect_params().items()}
    else:
        symbol, saved = net.export(None)
        named = {name[4:]: values for name, values in saved.items()}
    lists = symbol.list_arguments(), symbol.list_auxiliary_states()
    return symbol, *({name: named[name] for name in names if name in named} for names in lists)


def calibration_data(x):
    """In the form that this MXNet's own quantizer takes."""
    if VERSION_1:
        return mx.io.NDArrayIter(x, batch_size=8)
    return mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(x), batch_size=8)


def bound(symbol, arguments, states=None, **options):
    symbol = symbol if VERSION_1 else symbol.as_nd_ndarray()
    return (symbol.bind if VERSION_1 else symbol._bind)(mx.cpu(), arguments, aux_states=states, **options)
