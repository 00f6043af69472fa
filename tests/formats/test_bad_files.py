"""A bad file is refused with its name and the cause."""

import json
from functools import partial

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse.formats import archives
from testkit.mxnet.checkpoints import PARAMS, SYMBOL, params_bytes, tar_bytes, write_files, zip_bytes


@pytest.fixture
def folder(checkpoint, tmp_path):
    return write_files(tmp_path, checkpoint.files())


@pytest.mark.parametrize("name", [SYMBOL, PARAMS])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>Sign in</html>", "web page"),
        (b"[" * 100_000, "is not a"),
    ],
    ids=["empty", "lfs", "html", "nested"],
)
def test_what_a_failed_download_leaves(folder, name, content, cause):
    with pytest.raises(dnnlfuse.FormatError, match=f"{name} .*{cause}"):
        dnnlfuse.load(write_files(folder, {name: content}) / SYMBOL)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((PARAMS, SYMBOL), f"{PARAMS} holds parameters; pass the symbol file first"),
        ((SYMBOL, SYMBOL), f"{SYMBOL} .* looks like a symbol file"),
        (("nte",), "there is no file or folder .*nte"),
        ((SYMBOL, "absent.params"), "absent.params: No such file"),
        ((SYMBOL, "."), "Is a directory"),
        (("x" * 300,), "there is no file"),
        (("a\0b",), "is not a path"),
    ],
)
def test_wrong_paths(folder, arguments, message):
    with pytest.raises(dnnlfuse.Error, match=message):
        dnnlfuse.load(*(folder / argument for argument in arguments))


def test_a_folder_with_no_model(tmp_path):
    with pytest.raises(dnnlfuse.InputError, match="holds no symbol file"):
        dnnlfuse.load(tmp_path)


def nested(depth):
    node = {"op": "null", "name": "x", "subgraphs": [nested(depth - 1)] if depth else []}
    return {"nodes": [node], "heads": [[0, 0]]}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"inputs": [[9, 0, 0]]}, "'conv' reads node 9.*cycle"),
        ({"inputs": [[-1, 0, 0]]}, "'conv' has the malformed input"),
        ({"inputs": [[0, 2**40, 0]]}, "'conv' has the malformed input"),
        ({"inputs": []}, "'conv'.*has 0 inputs"),
        ({"attrs": {"kernel": "(3, x)", "num_filter": "4"}}, "'conv'.*kernel.* is malformed"),
        ({"subgraphs": [nested(8)]}, "nest more than 8 deep"),
    ],
)
def test_a_malformed_node(checkpoint, folder, change, cause):
    document = checkpoint.document()
    next(node for node in document["nodes"] if node["name"] == "conv").update(change)
    with pytest.raises(dnnlfuse.FormatError, match=f"{SYMBOL}.*{cause}"):
        dnnlfuse.load(write_files(folder, {SYMBOL: json.dumps(document).encode()}))


@pytest.mark.parametrize("name", ["conv_weight", "conv_bias", "bn_gamma", "bn_moving_var", "fc_weight"])
def test_a_missing_or_misshapen_weight(checkpoint, folder, name):
    others = {key: array for key, array in checkpoint.params.items() if key != name}
    with pytest.raises(dnnlfuse.InputError, match=f"no value for '{name}'.*{PARAMS} holds 7 array"):
        dnnlfuse.load(write_files(folder, {PARAMS: params_bytes(others)})).run(checkpoint.feeds)
    with pytest.raises(dnnlfuse.Error, match=f"node '{name.split('_')[0]}'.*expected"):
        dnnlfuse.load(folder, others | {name: np.repeat(checkpoint.params[name], 2, 0)}).run(checkpoint.feeds)


@pytest.mark.parametrize("pack", [tar_bytes, zip_bytes])
@pytest.mark.parametrize("limit", ["MAX_MEMBERS", "MAX_UNPACKED_BYTES"])
def test_an_archive_over_a_limit(checkpoint, tmp_path, monkeypatch, pack, limit):
    monkeypatch.setattr(archives, limit, 1)
    with pytest.raises(dnnlfuse.FormatError, match=r"packed .*more than the limit"):
        dnnlfuse.load(write_files(tmp_path, {"packed": pack(checkpoint.files())}) / "packed")


def test_a_step_far_beyond_its_axis(net):
    y = dnnlfuse.sym.slice(net.input(3, 4), begin=(0, 1), end=(3, 4), step=(1, 2**62))
    assert net.load(y)(**net.feeds).tolist() == net.feeds["data"][:, 1:2].tolist()


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.9])
@pytest.mark.parametrize(
    ("name", "pack"), [("m.zip", zip_bytes), ("m.tar.gz", partial(tar_bytes, compression="gz"))]
)
def test_an_archive_that_is_cut_short(checkpoint, tmp_path, name, pack, kept):
    whole = pack(checkpoint.files())
    with pytest.raises(dnnlfuse.FormatError, match=rf"{name} cannot be unpacked.*cut short"):
        dnnlfuse.load(write_files(tmp_path, {name: whole[: int(kept * len(whole))]}) / name)
