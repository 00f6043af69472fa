"""Files as people keep them give the same result; where they are ambiguous, the message says why."""

import json
import unicodedata
import zipfile
from functools import partial

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.checks import assert_close
from testkit.mxnet.checkpoints import PARAMS, SYMBOL, params_bytes, tar_bytes, write_files, zip_bytes

PACKERS = {
    "model.tar": tar_bytes,
    **{f"model.tar.{kind}": partial(tar_bytes, compression=kind) for kind in ("gz", "bz2", "xz")},
    "model.zip": partial(zip_bytes, compression=zipfile.ZIP_DEFLATED),
}
LITTER = {"README.md": b"#", "shapes.json": b"[]", f"._{SYMBOL}": b"\0", f"__MACOSX/{SYMBOL}": b"\0"}


@pytest.fixture
def assert_same(checkpoint, tmp_path_factory):
    plain = dnnlfuse.load(write_files(tmp_path_factory.mktemp("plain"), checkpoint.files()) / SYMBOL)
    return lambda path: assert_close(
        dnnlfuse.load(path).run(checkpoint.feeds), plain.run(checkpoint.feeds), 0
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("style", [{"separators": (",", ":")}, {"indent": "\t", "sort_keys": True}])
def test_any_encoding_and_formatting_with_accents(checkpoint, tmp_path, assert_same, encoding, style):
    text = json.dumps(checkpoint.document(), **style).replace("\n", "\r\n").replace("conv", "première 层")
    params = {name.replace("conv", "première 层"): array for name, array in checkpoint.params.items()}
    write_files(tmp_path, {SYMBOL: text.encode(encoding), PARAMS: params_bytes(params)})
    assert_same(tmp_path / SYMBOL)


def test_attributes_that_became_json_values(checkpoint, tmp_path, assert_same):
    text = checkpoint.text.replace('"(3, 3)"', "[3, 3]").replace('"4"', "4").replace('"False"', "false")
    assert_same(write_files(tmp_path, checkpoint.files() | {SYMBOL: text.encode()}))


def test_repeated_node_names(checkpoint, tmp_path, assert_same):
    document = checkpoint.document()
    for node in document["nodes"]:
        if node["op"] != "null":
            node["name"] = "layer"
    assert_same(write_files(tmp_path, checkpoint.files() | {SYMBOL: json.dumps(document).encode()}))
    with pytest.raises(dnnlfuse.InputError, match=r"9 nodes .* are named 'layer'"):
        dnnlfuse.load(tmp_path, outputs="layer")


@pytest.mark.parametrize("path", ["net", "net-0000", SYMBOL, PARAMS, "."])
def test_each_way_to_name_a_checkpoint(checkpoint, tmp_path, assert_same, path):
    assert_same(write_files(tmp_path / "mes modèles [1]", checkpoint.files() | LITTER) / path)


@pytest.mark.parametrize(
    "names",
    [
        ("model.json", "model.params"),
        ("deploy.json", "net-0012.params"),
        ("resnet-50.json", "resnet-50.params"),
        ("é-symbol.json", unicodedata.normalize("NFD", "é-0000.params")),
    ],
)
def test_renamed_files_are_paired(checkpoint, tmp_path, assert_same, names):
    write_files(tmp_path, dict(zip(names, checkpoint.files().values(), strict=True)))
    for path in (tmp_path, *(tmp_path / name for name in names)):
        assert_same(path)


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("folder", ["", "./", "export/run 1/"])
def test_an_archive_with_one_checkpoint(checkpoint, tmp_path, assert_same, name, folder):
    newest = checkpoint.files() | {PARAMS: b"an older epoch", "net-0010.params": checkpoint.files()[PARAMS]}
    members = {folder + member: content for member, content in (newest | LITTER).items()}
    assert_same(write_files(tmp_path, {name: PACKERS[name](members)}) / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_two_models_are_ambiguous(checkpoint, tmp_path):
    files = {f"{run}/{name}": content for run in "ab" for name, content in checkpoint.files().items()}
    write_files(tmp_path, files | {"both.zip": zip_bytes(files)})
    for path in (tmp_path, tmp_path / "both.zip"):
        with pytest.raises(dnnlfuse.InputError, match=r"more than one .*a/net-symbol.*b/net-symbol"):
            dnnlfuse.load(path)


def test_two_parameter_files_of_other_names_are_ambiguous(checkpoint, tmp_path):
    symbol, params = checkpoint.files().values()
    write_files(tmp_path, {SYMBOL: symbol, "a-0000.params": params, "b-0000.params": params})
    with pytest.raises(dnnlfuse.InputError, match=r"more than one parameter file .*params="):
        dnnlfuse.load(tmp_path / SYMBOL)


def test_the_parameters_of_another_symbol_are_not_borrowed(checkpoint, tmp_path):
    write_files(tmp_path, checkpoint.files() | {"other-symbol.json": checkpoint.text.encode()})
    with pytest.raises(dnnlfuse.InputError, match="No parameter file was given or found"):
        dnnlfuse.load(tmp_path / "other").run(checkpoint.feeds)


def test_weights_under_other_names_are_pointed_out(checkpoint, tmp_path):
    write_files(tmp_path, checkpoint.files() | {PARAMS: params_bytes({"0.weight": np.float32([1])})})
    with pytest.raises(dnnlfuse.InputError, match=r"'conv_weight'.*'0\.weight'.*save_parameters"):
        dnnlfuse.load(tmp_path).run(checkpoint.feeds)


def test_a_tar_that_ends_in_a_zip_is_a_tar(checkpoint, tmp_path, assert_same):
    members = checkpoint.files() | {"notes.zip": zip_bytes({"notes.txt": b"trained in March"})}
    assert_same(write_files(tmp_path, {"download": tar_bytes(members)}) / "download")


@pytest.mark.parametrize("name", ["m.dnnlfuse", "m.onnx"])
def test_weights_that_look_like_the_end_of_a_zip(net, tmp_path, name):
    weight = np.frombuffer(zip_bytes({}) + bytes(10), np.float32)
    net.load(sym.broadcast_add(net.input(8), net.constant(weight))).save(
        tmp_path / name, **({"shapes": net.shapes} if "onnx" in name else {})
    )
    assert zipfile.is_zipfile(tmp_path / name)
    np.testing.assert_array_equal(dnnlfuse.load(tmp_path / name)(**net.feeds), net.feeds["data"] + weight)
