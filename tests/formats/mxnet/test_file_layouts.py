"""Every age of symbol file, and every layout of parameter file."""

import json
import struct

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse.formats.mxnet.params_file import DTYPES, parse_params
from testkit.checks import assert_close
from testkit.files.specimens import sparse_npz
from testkit.mxnet.checkpoints import (
    DENSE_LAYOUTS,
    PARAMS,
    SYMBOL,
    container,
    dense_record,
    npy_bytes,
    params_bytes,
    sparse_record,
    write_files,
    zip_bytes,
)
from testkit.mxnet.oracle import run_unfused
from testkit.mxnet.shim import import_mxnet


def before_0_9(document):
    """Entries are pairs, and BatchNorm's statistics are not in the file."""
    nodes = document["nodes"]
    kept = [index for index, node in enumerate(nodes) if "_moving_" not in node["name"]]

    def entries(listed):
        return [[kept.index(node), output] for node, output, _ in listed if node in kept]

    for node in nodes:
        node.update(param=node.pop("attrs"), inputs=entries(node["inputs"]), backward_source_id=-1)
        node["attr"] = {"lr_mult": "2"} if node["op"] == "null" else {}
    return {
        "nodes": [nodes[index] for index in kept],
        "arg_nodes": [kept.index(index) for index in kept if nodes[index]["op"] == "null"],
        "heads": entries(document["heads"]),
    }


def version_0_9(document):
    for node in document["nodes"]:
        node["attr"] = node.pop("attrs")
    return document | {"attrs": {"mxnet_version": ["int", 903]}}


def from_python_2(document):
    return json.loads(json.dumps(document).replace("(3, 3)", "(3L, 3L)").replace("(2, 2)", "[2,2,]"))


def version_2_0(document):
    return document | {"attrs": {"mxnet_version": ["int", 20000], "is_np_shape": ["int", 1]}}


@pytest.mark.parametrize("age", [before_0_9, version_0_9, from_python_2, dict, version_2_0])
def test_each_age_of_symbol_file(checkpoint, tmp_path, age):
    write_files(tmp_path, checkpoint.files() | {SYMBOL: json.dumps(age(checkpoint.document())).encode()})
    expected = run_unfused(checkpoint.text, checkpoint.params, checkpoint.feeds)
    assert_close(dnnlfuse.load(tmp_path / SYMBOL).run(checkpoint.feeds), expected)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
def test_mxnet_reads_our_specimen_of_each_layout(layout):
    mx, array = import_mxnet(), np.arange(6, dtype=np.float32).reshape(2, 3)
    with mx.np_shape(layout == "v3"):
        read = mx.nd.load_frombuffer(params_bytes({"w": array}, layout))
    assert_close([read["w"].asnumpy()], [array], 0)


@pytest.mark.parametrize("layout", [*DENSE_LAYOUTS, "npz"])
@pytest.mark.parametrize("prefix", ["", "arg:", "aux:"])
def test_each_layout_holds_each_element_type(layout, prefix):
    arrays = {code: np.arange(-2, 4).reshape(2, 3).astype(code) for code in DTYPES}
    read = parse_params(params_bytes({prefix + code: array for code, array in arrays.items()}, layout), "p")
    assert {code: array.dtype for code, array in read.items()} == {code: np.dtype(code) for code in DTYPES}
    assert_close(list(read.values()), list(arrays.values()), 0)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_weights_of_another_width_run(checkpoint, tmp_path, dtype):
    stored = {name: array.astype(dtype) for name, array in checkpoint.params.items()}
    write_files(tmp_path, checkpoint.files() | {PARAMS: params_bytes(stored)})
    widened = {name: array.astype(np.float32) for name, array in stored.items()}
    expected = run_unfused(checkpoint.text, widened, checkpoint.feeds)
    assert_close(dnnlfuse.load(tmp_path).run(checkpoint.feeds), expected)


def test_bfloat16_is_widened():
    values = np.float32([1.5, -2, 2**100])
    bits = (values.view(np.uint32) >> 16).astype(np.uint16)
    record = dense_record(bits).replace(struct.pack("<i", 9), struct.pack("<i", 12))
    npz = zip_bytes({"w.npy": npy_bytes(bits).replace(b"<u2", b"<b2")})
    for content in (container({"w": record}), npz):
        assert parse_params(content, "p")["w"].tobytes() == values.tobytes()


def test_rank_0_is_a_scalar_only_with_numpy_shapes():
    absent = struct.pack("<Iii", 0xF993FAC9, 0, 0)
    read = parse_params(container({"absent": absent, "scalar": dense_record(np.float32(7), "v3")}), "p")
    assert [(name, array.shape, array.item()) for name, array in read.items()] == [("scalar", (), 7)]


@pytest.mark.parametrize("storage", ["row_sparse", "csr"])
@pytest.mark.parametrize("dense", [[[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]], np.zeros((2, 3))])
def test_sparse_arrays_that_mxnet_wrote(tmp_path, storage, dense):
    mx = import_mxnet()
    (sparse := mx.nd.array(dense).tostype(storage)).wait_to_read()
    mx.nd.save(str(tmp_path / "p"), {"w": sparse})
    assert_close([parse_params((tmp_path / "p").read_bytes(), "p")["w"]], [np.float32(dense)], 0)


def test_a_sparse_array_in_an_npz():
    assert parse_params(sparse_npz(), "p")["w"].tolist() == [[0, 1, 0], [2, 0, 3]]


def test_a_big_endian_npz():
    read = parse_params(params_bytes({"w": np.array([1, 2], ">f4")}, "npz"), "p")["w"]
    assert (read.dtype, read.tolist()) == (np.float32, [1, 2])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (container({"w": sparse_record((2,), [1], [2])}), "outside its shape"),
        (container({"w": sparse_record((2,), [1], [-1])}), "malformed indices"),
        (container({"w": sparse_record((2, 2), [1], [0, 2, 1], [0])}), "malformed row starts"),
        (container({"w": dense_record(np.float32([1]), shape=(2**40, 2**40))}), "truncated"),
        (container({"w": dense_record(np.float32([1]), shape=(-1, -1))}), "claims the shape"),
        (struct.pack("<QQQ", 0x112, 0, 2**63), "truncated"),
        (params_bytes({"arg:w": np.float32([1]), "aux:w": np.float32([2])}), "two different arrays"),
        (params_bytes({"w": np.array([print])}, "npz"), "holds object"),
        (npy_bytes(np.zeros(1)), "one array with no name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_parameter_file(content, cause):
    with pytest.raises(dnnlfuse.FormatError, match=rf"w\.params .*{cause}"):
        parse_params(content, "w.params")
