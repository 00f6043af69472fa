"""Symbol and parameter files, as MXNet writes them."""

import io
import json
import re

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.formats.mxnet.params_file import parse_params
from testkit.checks import assert_close
from testkit.mxnet.shim import import_mxnet


def save_params(path, arrays):
    mx = import_mxnet()
    mx.nd.save(str(path), {name: mx.nd.array(array, dtype=array.dtype) for name, array in arrays.items()})


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8", "int32", "int8", "int64"])
def test_each_element_type(tmp_path, dtype):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype)
    save_params(tmp_path / "p", {"arg:w": array, "aux:m": array[0], "bare": array[1]})
    read = parse_params((tmp_path / "p").read_bytes(), "p")
    assert {name: found.dtype for name, found in read.items()} == dict.fromkeys(
        ["w", "m", "bare"], array.dtype
    )
    assert_close(list(read.values()), [array, array[0], array[1]], 0)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save):
    array, stream = np.arange(6.0).reshape(2, 3), io.BytesIO()
    save(stream, **{"arg:c1.weight": array, "aux:transposed": array.T})
    read = parse_params(stream.getvalue(), "p")
    assert_close([read["c1.weight"], read["transposed"]], [array, array.T], 0)


def test_the_newest_epoch_is_the_default(tmp_path):
    (sym.Variable("data") * sym.Variable("w")).save(tmp_path / "net[1]-symbol.json")
    for stem, factor in [("net[1]-0009", 9), ("net[1]-10000", 10), ("net[1]-big-99999", 0)]:
        save_params(tmp_path / f"{stem}.params", {"arg:w": np.float32([factor])})
    (tmp_path / "net[1]-big-symbol.json").touch()
    assert dnnlfuse.load(tmp_path / "net[1]")([1.0]) == [10]
    assert dnnlfuse.load(str(tmp_path / "net[1]-symbol.json"))([1.0]) == [10]
    assert dnnlfuse.load(tmp_path / "net[1]", tmp_path / "net[1]-0009.params")([1.0]) == [9]


def load_among(folder, names, symbol="net-symbol.json"):
    """The index of the parameter file that is chosen."""
    (sym.Variable("data") * sym.Variable("w")).save(folder / symbol)
    for index, name in enumerate(names):
        save_params(folder / name, {"arg:w": np.float32([index])})
    return dnnlfuse.load(folder)([1.0])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("symbol", ["net-symbol.json", "net-symbol (1).json", "net-SYMBOL.JSON"])
@pytest.mark.parametrize(
    "end", [".PARAMS", " (1).params", "(2).params", " copy.params", " - Copy (2).params"]
)
def test_a_renamed_epoch_does_not_lose_to_an_older_one(tmp_path, end, symbol):
    assert load_among(tmp_path, ["net-0001.params", f"net-0002{end}"], symbol) == [1]


@pytest.mark.parametrize(
    "rival",
    ["net-0002 (1).params", "net-0003.params.1", "net-best.params", "net.params", "net-0009_v2.params"],
)
def test_a_file_that_may_be_newer_is_named(tmp_path, rival):
    with pytest.warns(UserWarning, match=f"net-0002.params is loaded, and not '{re.escape(rival)}',"):
        assert load_among(tmp_path, ["net-0001.params", "net-0002.params", rival]) == [1]


@pytest.mark.filterwarnings("ignore:.*may be newer")
@pytest.mark.parametrize(
    ("symbol", "names"),
    [
        ("net-symbol (1).json", ["net-0000.params", "net-0000 (1).params"]),
        ("net (1).json", ["net.params", "net (1).params"]),
        ("net (1)-symbol.json", ["net.params", "net (1).params"]),
    ],
)
def test_a_second_download_finds_its_own_parameters(tmp_path, symbol, names):
    assert load_among(tmp_path, names, symbol) == [1]


def test_the_builder_makes_the_variables_that_mxnet_makes():
    def network(api):
        y = api.BatchNorm(api.Convolution(api.Variable("x"), kernel=(1, 1), num_filter=2, name="c"), name="b")
        y = api.LeakyReLU(data=y, act_type="prelu", name="p")
        return api.SoftmaxOutput(api.FullyConnected(y, num_hidden=8, no_bias=True, name="f"), name="s")

    mx = import_mxnet()
    assert network(sym).list_inputs() == network(mx.sym).list_inputs()
    assert mx.sym.load_json(network(sym).tojson()).list_inputs() == network(mx.sym).list_inputs()


def test_every_unsupported_node_is_listed_in_one_message(tmp_path):
    y = sym.softmax(sym.tanh(sym.exp(sym.Variable("x"), name="a"), name="b"), name="c", mystery=1)
    document = json.loads(y.tojson())
    document["nodes"][2]["op"] = "Private"
    (tmp_path / "m-symbol.json").write_text(json.dumps(document))
    with pytest.raises(dnnlfuse.UnsupportedError, match=r"Private at node 'b'.*'c'.*'mystery'.*outputs="):
        dnnlfuse.load(tmp_path / "m")
    assert dnnlfuse.load(tmp_path / "m", outputs="a")([0.0]) == [1]
