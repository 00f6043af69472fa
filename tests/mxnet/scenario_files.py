"""Each way to quantize, through to its files and a new process, with us and in plain MXNet."""

import functools
import json
import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import dnnlfuse
from testkit.mxnet import live_nets, rerun
from testkit.mxnet.live import (
    OWN_BACKEND,
    VERSION_1,
    bound,
    calibration_data,
    checkpoint_of,
    model_of,
    mx,
    nn,
    only_version_1,
    sequence,
)

quantization = mx.contrib.quantization
FloatSymbol = dnnlfuse.mxnet.int8_symbol.FloatSymbol  # It cannot be imported before MXNet.
FROM_FLOAT = 0.08
# A sum that differs in its last bit can move a code by one, and the layers after it spread that.
FROM_ROUNDING = 0.004


def distance(found, expected):
    assert [x.shape for x in found] == [x.shape for x in expected]
    return max(np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in zip(found, expected, strict=True))


def as_arrays(outputs):
    return [x.asnumpy() for x in (outputs if isinstance(outputs, list | tuple) else [outputs])]


def exported(net, inputs, prefix, **options):
    quantization.quantize_net(net, calib_data=[inputs], **options).export(prefix)


def as_child(net, inputs, prefix):
    whole = sequence(quantization.quantize_net(net, calib_data=[inputs]), nn.Flatten())
    whole.hybridize()
    whole(*inputs)
    assert model_of(whole)
    whole.export(prefix)


def save(prefix, symbol, arguments, states):
    if VERSION_1:
        return mx.model.save_checkpoint(prefix, 0, symbol, arguments, states)
    symbol.save(f"{prefix}-symbol.json")
    return mx.npx.savez(f"{prefix}-0000.params", **arguments, **states)


def by_model(name, net, inputs, prefix, fuses=False, **options):
    symbol, arguments, states = checkpoint_of(net, *inputs)
    symbol = symbol.get_backend_symbol(f"{OWN_BACKEND}_QUANTIZE") if fuses else symbol
    if options.get("calib_mode") != "none":
        options["calib_data"] = calibration_data(*inputs)
    symbol, arguments, states = getattr(quantization, name)(symbol, arguments, states, **options)
    save(prefix, symbol.get_backend_symbol(f"{OWN_BACKEND}_QUANTIZE") if fuses else symbol, arguments, states)


def by_graph(net, inputs, prefix):
    symbol, arguments, states = checkpoint_of(net, *inputs)
    symbol = symbol.get_backend_symbol(f"{OWN_BACKEND}_QUANTIZE")
    int8, _, states, collector, *_ = quantization.quantize_graph(
        symbol, arguments, states, calib_mode="naive"
    )
    with pytest.warns(UserWarning, match="monitor"):
        for half in (inputs[0][:8], inputs[0][8:]):
            if VERSION_1:
                executor = bound(symbol, {**arguments, "data": half}, states)
                executor.set_monitor_callback(collector.collect, monitor_all=True)
                executor.forward()
            else:
                block = mx.gluon.SymbolBlock(symbol, [mx.sym.var("data")])
                block.load_dict(arguments | states)
                block.register_op_hook(collector.collect, monitor_all=True)
                block(half)
    save(prefix, *quantization.calib_graph(int8, arguments, states, collector, calib_mode="naive"))


partial, residual = functools.partial, live_nets.residual
FLOWS = {
    **{make.__name__: (make, exported) for make in live_nets.NETS},
    "entropy": (residual, partial(exported, calib_mode="entropy", quantized_dtype="int8")),
    "naive-transformer": (live_nets.transformer, partial(exported, calib_mode="naive")),
    "measured": (residual, partial(exported, calib_mode="none")),
    "measured-int8": (residual, partial(exported, calib_mode="none", quantized_dtype="int8")),
    "weights": (residual, partial(exported, quantize_mode="weights", weight_bits=4)),
    "exclusion": (residual, partial(exported, exclude_layers=[f"sg_{OWN_BACKEND.lower()}_conv_bn_act_0"])),
    "child": (residual, as_child),
    "model": (residual, partial(by_model, "quantize_model")),
    "model-without-data": (residual, partial(by_model, "quantize_model", calib_mode="none")),
    "model-fused": (residual, partial(by_model, "quantize_model", fuses=True, calib_mode="naive")),
    "model-library": (residual, partial(by_model, f"quantize_model_{OWN_BACKEND.lower()}")),
    "graph": (residual, by_graph),
    # Plain MXNet 2.0 cannot load the loops that it writes.
    **({"loop": (live_nets.around_a_loop, exported)} if VERSION_1 else {}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("flows")


@pytest.fixture(scope="module")
def cases(folder):
    """For each flow: its feeds, the float answers, and the model that our quantizer made."""
    found = {}
    for name, (make, flow) in FLOWS.items():
        net, inputs = live_nets.built(make)
        names = ["data"] if len(inputs) == 1 else [f"data{at}" for at in range(len(inputs))]
        feeds, expected = dict(zip(names, as_arrays(inputs), strict=True)), as_arrays(net(*inputs))
        with (
            mock.patch.dict(os.environ, MXNET_SUBGRAPH_BACKEND="DNNLFUSE"),
            mock.patch.object(
                FloatSymbol, "written", autospec=True, side_effect=FloatSymbol.written
            ) as write,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("error", "DNNLFUSE leaves this|this int8 block|.*match nothing")
            flow(net, inputs, str(folder / name))
        np.savez(folder / name, **feeds)
        found[name] = feeds, expected, write.call_args.args[1]
    return found


def in_new_process(folder, how, *launcher):
    done = subprocess.run(
        [sys.executable, *launcher, rerun.__file__, folder, how], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return pickle.loads((folder / f"{how}.pickle").read_bytes())


@pytest.fixture(scope="module")
def answers(folder, cases):
    return {how: in_new_process(folder, how) for how in ("served", "plain")}


@pytest.mark.parametrize("name", FLOWS)
def test_a_flow_through_to_a_new_process(name, folder, cases, answers):
    feeds, in_float, quantized = cases[name]
    shapes = {name: x.shape for name, x in feeds.items()}
    expected, precisions = quantized.run(feeds), rerun.layer_precisions(quantized, shapes)
    assert 0 < distance(expected, in_float) < FROM_FLOAT * (2 if name == "weights" else 1)
    assert name == "weights" or precisions.count("int8") > len(precisions) / 2
    loaded = dnnlfuse.load(folder / name)
    for found, ran_in in [
        *answers["served"][name],
        (loaded.run(feeds), rerun.layer_precisions(loaded, shapes)),
    ]:
        assert ran_in == precisions
        assert distance(found, expected) < 1e-6
    for found, _ in answers["plain"][name]:
        assert distance(found, expected) < FROM_ROUNDING


def test_the_weights_are_stored_as_codes(folder, cases):
    sizes = {name: (folder / f"{name}-0000.params").stat().st_size for name in ("transformer", "recurrent")}
    for name, size in sizes.items():
        net, _ = live_nets.built(FLOWS[name][0])
        assert size < 0.7 * sum(4 * parameter.data().size for parameter in net.collect_params().values())


def test_a_changed_file_runs_as_it_is_written(folder, cases, tmp_path):
    document = json.loads((folder / "residual-symbol.json").read_text())
    next(node for node in document["nodes"] if node["op"] == "rint")["op"] = "floor"
    (tmp_path / "changed-symbol.json").write_text(json.dumps(document))
    (tmp_path / "changed-0000.params").write_bytes((folder / "residual-0000.params").read_bytes())
    np.savez(tmp_path / "changed", **(feeds := cases["residual"][0]))
    with pytest.warns(UserWarning, match="changed around node .* after it was quantized"):
        found = dnnlfuse.load(tmp_path / "changed").run(feeds)
    [(expected, _), *_] = in_new_process(tmp_path, "plain")["changed"]
    assert distance(found, expected) < FROM_ROUNDING < distance(found, cases["residual"][2].run(feeds))


@only_version_1
def test_parameters_fit_another_calibration_and_no_other_structure(tmp_path, monkeypatch):
    """MXNet's example scripts write one parameter file for the symbols of all calibration modes."""
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "DNNLFUSE")
    net, [x] = live_nets.built(residual)
    symbol, arguments, states = checkpoint_of(net, x)
    naive, entropy, none = (
        quantization.quantize_model(
            symbol, arguments, states, calib_mode=mode, calib_data=calibration_data(part)
        )
        for mode, part in (("naive", 3 * x[:8]), ("entropy", x), ("none", x))
    )
    mixed, own = (
        bound(each[0], {**entropy[1], "data": x}, entropy[2]).forward() for each in (naive, entropy)
    )
    assert distance(as_arrays(mixed), as_arrays(own)) == 0
    with pytest.raises(ValueError, match="missing"):
        bound(none[0], {**arguments, **entropy[1], "data": x}, states)


def test_what_mxnet_fused_or_quantized_is_served_under_the_launcher(tmp_path):
    net, [x] = live_nets.built(residual)
    own = quantization.quantize_net(net, calib_data=calibration_data(x), calib_mode="naive")
    own(x)
    own.export(str(tmp_path / "int8"))
    net.optimize_for(x, backend=OWN_BACKEND)
    net.export(str(tmp_path / "fused"))
    for name in ("int8", "fused"):
        assert "_sg_" in Path(tmp_path, f"{name}-symbol.json").read_text()
        np.savez(tmp_path / name, data=x.asnumpy())
    served = in_new_process(tmp_path, "launched", "-m", "dnnlfuse.mxnet")
    for name, precision, limit in (("int8", "int8", FROM_FLOAT), ("fused", "f32", 1e-5)):
        for found, precisions in served[name]:
            assert set(precisions) == {precision}
            assert distance(found, as_arrays(net(x))) < limit
