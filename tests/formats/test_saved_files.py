"""The .dnnlfuse format."""

import hashlib
import os
import struct

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.formats import saved
from dnnlfuse.graph.registry import OPERATORS
from testkit.checks import assert_close, plan_of
from testkit.files.saved_samples import DATA, calls


@pytest.fixture
def model(net):
    y = net.batch_norm(net.conv(net.input(4, 32, 6, 6), 32, 64, name="conv é"), 64)
    y = sym.clip(y, a_min=0, a_max=np.inf, name="clip")
    return net.load(sym.SoftmaxOutput(net.fc(y, 64 * 36, 10), name="out"))


@pytest.mark.parametrize("calib_mode", ["float", "mse", "none"])
def test_a_saved_model_gives_the_same_answers_by_the_same_plan(net, model, tmp_path, calib_mode):
    if calib_mode != "float":
        model = dnnlfuse.quantize_net(model, calib_data=net.feeds, calib_mode=calib_mode)
    model.save(tmp_path / "m.dnnlfuse")
    loaded = dnnlfuse.load(tmp_path / "m.dnnlfuse")
    assert (loaded.input_names, loaded.output_names) == (["data"], ["out_output"])
    assert_close(loaded.run(net.feeds), model.run(net.feeds), 0)
    assert plan_of(loaded, net.feeds) == plan_of(model, net.feeds)
    assert dnnlfuse.load(tmp_path / "m.dnnlfuse", outputs="clip")(**net.feeds).shape == (4, 64, 6, 6)


def test_int8_weights_are_stored_as_int8(net, model, tmp_path):
    model.save(tmp_path / "float")
    dnnlfuse.quantize_net(model, calib_data=net.feeds).save(tmp_path / "int8")
    assert (tmp_path / "int8").stat().st_size < 0.28 * (tmp_path / "float").stat().st_size


@pytest.mark.int8
@pytest.mark.parametrize("version", range(1, saved.VERSION + 1))
@pytest.mark.parametrize("kind", ["float", "int8"])
def test_a_file_of_each_version_still_opens(version, kind):
    with np.load(DATA / f"v{version}-answers.npz") as answers:
        data, expected = answers["data"], answers[kind]
    model = dnnlfuse.load(DATA / f"v{version}-{kind}.dnnlfuse")
    assert_close([model(**feeds) for feeds in calls(data, kind)], list(expected))
    with pytest.raises(dnnlfuse.InputError, match=r"expected \(batch, 4, 6, \?\) as the file declares"):
        model(data[:, :, :5], True)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b[:12], lambda b: b[:900] + b"\0" + b[901:], lambda b: b"x" + b]
)
def test_damage_is_noticed(model, tmp_path, damage):
    model.save(path := tmp_path / "m.dnnlfuse")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(dnnlfuse.FormatError, match=r"m\.dnnlfuse"):
        dnnlfuse.load(path)


def test_a_newer_version_asks_for_an_upgrade(model, tmp_path):
    model.save(path := tmp_path / "m.dnnlfuse")
    body = saved.MAGIC + struct.pack("<I", saved.VERSION + 1) + path.read_bytes()[12:-32]
    path.write_bytes(body + hashlib.sha256(body).digest())
    with pytest.raises(dnnlfuse.UnsupportedError, match="upgrade"):
        dnnlfuse.load(path)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch, failure):
    def fail(_):
        raise failure

    (path := tmp_path / "m.dnnlfuse").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((KeyboardInterrupt, dnnlfuse.InputError)):
        model.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_every_operator_that_a_release_may_have_written_keeps_its_name():
    released = set((DATA / "v1-operators.txt").read_text().split())
    assert {"conv", "fc", "dequantize"} < released <= OPERATORS.keys()
