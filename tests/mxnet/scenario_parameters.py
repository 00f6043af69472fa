"""Each way to change a parameter is seen at the next call, and training is MXNet's."""

import ctypes
from unittest import mock

import numpy as np
import pytest

import dnnlfuse
from testkit.mxnet.live import (
    VERSION_1,
    array,
    assert_same,
    assert_serves,
    images,
    model_of,
    mx,
    nn,
    runs_in_dnnlfuse,
    runs_in_mxnet,
    seeded,
    sequence,
    served,
    small_net,
    xp,
)


def _assign_one_element(net, _):
    net[3].weight.data()[1, 2] = 9


def _assign_through_a_view(net, _):
    net[0].weight.data()[3:5][:] = 0


def _scale_in_place(net, _):
    variance = net[1].running_var.data()
    variance *= 3


def _load(net, folder):
    small_net(seed=1).save_parameters(str(folder / "other"))
    net.load_parameters(str(folder / "other"))


def _pull(net, _):
    store = mx.kv.create("local")
    store.init("bias", array(5))
    store.pull("bias", out=net[3].bias.data())


def _move_and_assign(net, _):
    for parameter in net.collect_params().values():
        (parameter.reset_ctx if VERSION_1 else parameter.reset_device)(mx.cpu())
    net[1].gamma.data()[:] = 2


def _update_statistics(net, _):
    with mx.autograd.record():
        net(images(seed=3)).backward()


CHANGES = {
    "set_data": lambda net, _: net[0].bias.set_data(array(16)),
    "one element": _assign_one_element,
    "a view": _assign_through_a_view,
    "in place": _scale_in_place,
    "from NumPy": lambda net, _: net[3].bias.data().__setitem__(slice(None), np.ones(5, np.float32)),
    "copyto": lambda net, _: array(16).copyto(net[1].beta.data()),
    "out=": lambda net, _: xp.exp(array(5), out=net[3].bias.data()),
    "load_parameters": _load,
    "initialize again": lambda net, _: net[3].initialize(mx.init.Constant(0.01), force_reinit=True),
    "kvstore": _pull,
    "reset_ctx": _move_and_assign,
    "statistics": _update_statistics,
}


@pytest.mark.parametrize(("change", "counted"), [*((name, True) for name in CHANGES), ("one element", False)])
def test_a_change_is_seen(change, counted, tmp_path, monkeypatch):
    if not counted:
        monkeypatch.setattr(dnnlfuse.mxnet.changes, "_variable_offset", lambda: None)
    net, plain = served(small_net(), images()), small_net()
    before = net(images()).asnumpy()
    for each in (net, plain):
        CHANGES[change](each, tmp_path)
    assert_serves(net, plain, images())
    assert np.abs(net(images()).asnumpy() - before).max() > 1e-3


def test_a_call_reads_no_parameter_that_was_not_written():
    net, x = served(small_net(), images()), images()
    net(x)
    with (
        mock.patch.object(dnnlfuse.mxnet.changes, "_same_bits", side_effect=AssertionError),
        runs_in_dnnlfuse(),
    ):
        net(x)


def test_a_write_that_changes_nothing_keeps_the_model():
    net = served(small_net(), images())
    net[3].bias.data()[0] = np.nan
    model = model_of(net)
    net[3].bias.set_data(net[3].bias.data().copy())
    net[0](images()).wait_to_read()  # MXNet's convolution repacks its weight.
    assert model_of(net) is model


def test_model_of_follows_a_change_without_a_call():
    net = served(small_net(), images())
    old = model_of(net)
    net[3].initialize(mx.init.Zero(), force_reinit=True)
    assert old(images()).any() and not model_of(net)(images()).any()


def test_a_write_that_is_still_queued_is_waited_for():
    net, x = served(seeded(nn.Dense(4), array(1, 3)), array(1, 3)), xp.zeros((1, 3))
    net(x)
    slow = xp.ones((400, 400))
    for _ in range(4):
        slow = xp.dot(slow, slow) / 400
    net.bias.data()[:] = slow[0, :4]
    assert_same(net(x), xp.ones((1, 4)))


def test_memory_that_was_lent_through_dlpack_is_compared():
    class Capsule:
        def __dlpack__(self, **_):
            return net.bias.data().as_nd_ndarray().to_dlpack_for_write()

    net, x = served(seeded(nn.Dense(4), array(1, 3)), array(1, 3)), xp.zeros((1, 3))
    net(x)
    lent = np.from_dlpack(Capsule())
    net(x)
    (ctypes.c_float * 4).from_address(lent.ctypes.data)[:] = [7] * 4  # As PyTorch would; NumPy will not.
    assert_same(net(x), xp.ones((1, 4)) * 7)


def test_train_infer_train_infer():
    nets = served(small_net(), images()), small_net()
    trainers = [mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01}) for net in nets]
    assert_serves(*nets, images())
    for stage in range(2):
        for step in range(3):
            losses = []
            for net, trainer in zip(nets, trainers, strict=True):
                with runs_in_mxnet(), mx.autograd.record():
                    losses.append((net(images(4, seed=3 * stage + step)) ** 2).mean())
                losses[-1].backward()
                trainer.step(1)
            assert_same(*losses)
        assert_serves(*nets, images())


def test_recording_without_training_gives_gradients():
    gradients = []
    for net in (served(small_net(), images()), small_net()):
        x = images()
        x.attach_grad()
        with mx.autograd.record(train_mode=False):
            y = net(x)
        y.backward(train_mode=False)
        gradients.append(x.grad)
    assert_same(*gradients)


def test_training_without_recording_drops_out():
    net = served(sequence(nn.Dropout(0.5)), xp.ones((1, 99)))
    with mx.autograd.train_mode():
        assert set(net(xp.ones((1, 99))).asnumpy().flat) == {0, 2}
    with mx.autograd.record(), mx.autograd.pause(), runs_in_dnnlfuse():
        assert set(net(xp.ones((1, 99))).asnumpy().flat) == {1}


def test_parameters_that_change_at_every_call_stop_being_rebuilt_until_they_settle():
    net, x = served(seeded(nn.Dense(4), array(1, 3)), array(1, 3)), xp.zeros((1, 3))
    with runs_in_dnnlfuse(calls=10):
        for value in range(40):
            net.bias.data()[:] = value
            assert_same(net(x), xp.ones((1, 4)) * value)
    for _ in range(32):
        net(x)
    assert_serves(net, lambda _: xp.ones((1, 4)) * 39, x)
