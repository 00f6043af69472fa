"""MXNet's symbolic quantizers, and its leniency. scenario_files.py follows them through to their files."""

import warnings

import numpy as np
import pytest

import dnnlfuse
from testkit.mxnet.live import (
    OWN_BACKEND,
    VERSION_1,
    array,
    assert_same,
    bound,
    calibration_data,
    checkpoint_of,
    images,
    int8_error,
    model_of,
    mx,
    only_version_1,
    runs_in_dnnlfuse,
    small_net,
)
from testkit.mxnet.rerun import layer_precisions

quantization = mx.contrib.quantization
FUSED_CONV, FUSED_FC = (f"sg_{OWN_BACKEND.lower()}_{end}" for end in ("conv_bn_act_0", "fully_connected_"))


@pytest.fixture
def checkpoint(monkeypatch):
    found = checkpoint_of(small_net(), images())
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "DNNLFUSE")
    return found


def executor_of(symbol, arguments, states):
    return bound(symbol, {**arguments, "data": images()}, states)


def precisions(net):
    return layer_precisions(model_of(net), {"data": images().shape})


def quantized(*checkpoint, **options):
    data = None if options.get("calib_mode") == "none" else calibration_data(images(16))
    return quantization.quantize_model(*checkpoint, calib_data=data, **options)


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("calib_mode", ["naive", "none"])
@pytest.mark.parametrize("by", ["fused name", "inner name"])
def test_an_exclusion_takes_the_whole_fused_node(checkpoint, is_fused, calib_mode, by):
    symbol, *params = checkpoint
    batch_norm = mx.sym.Symbol.get_children(mx.sym.Symbol.get_children(symbol)[0])[0].name
    symbol = symbol.get_backend_symbol(f"{OWN_BACKEND}_QUANTIZE") if is_fused else symbol
    names = [FUSED_CONV if by == "fused name" else batch_norm]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*match nothing")
        result = quantized(symbol, *params, excluded_sym_names=names, calib_mode=calib_mode)
    assert precisions(executor_of(*result)) == ["f32", "int8"]


def test_an_exclusion_that_matches_nothing_is_one_warning_under_mxnets_name_alone(checkpoint):
    exclusions = {
        "exclude_layers": ["absent"],
        "exclude_layers_match": ["flatten", FUSED_FC],
        "exclude_operators": ["Pooling"],
    }
    with pytest.warns(UserWarning, match="match nothing.*: 'absent', 'flatten', 'Pooling'$"):
        block = quantization.quantize_net(small_net(), calib_data=images(16), **exclusions)
    assert precisions(block) == ["int8", "f32"]
    for keyword, names in exclusions.items():
        with pytest.raises(dnnlfuse.InputError, match="matches nothing"):
            dnnlfuse.quantize_net(small_net(), calib_data=images(16), **{keyword: names})


def test_the_result_keeps_the_outputs_and_states_and_hides_rescaled_tensors(checkpoint):
    symbol, arguments, states = checkpoint
    int8, _, int8_states = quantized(*checkpoint)
    assert int8.list_outputs() == symbol.list_outputs()
    shared = set(int8.get_internals().list_outputs()) & set(symbol.get_internals().list_outputs())
    assert shared == {"data", *states, *symbol.list_outputs()}
    assert_same(executor_of(symbol, arguments, int8_states).forward(), executor_of(*checkpoint).forward())


@only_version_1
def test_a_module_with_a_label_scores_and_can_be_timed_without_parameters(checkpoint):
    symbol, *params = checkpoint
    batches = mx.io.NDArrayIter(images(16), mx.nd.zeros(16), 8)
    head = mx.sym.SoftmaxOutput(symbol, name="softmax")
    int8, *int8_params = quantization.quantize_model_mkldnn(head, *params, calib_data=batches, ctx=mx.cpu())
    answers = []
    for each, given in ((head, params), (int8, int8_params), (int8, ())):
        module = mx.mod.Module(each)
        module.bind(batches.provide_data, batches.provide_label, for_training=False)
        module.init_params(mx.init.Xavier(), *given)
        with runs_in_dnnlfuse(2):
            answers.append(module.predict(batches))
        assert set(precisions(module)) == {"f32" if each is head else "int8"}
    assert int8_error(answers[1], answers[0]) < 0.04 and np.isfinite(answers[2].asnumpy()).all()


def test_a_collector_keeps_each_input_of_each_batch_once(checkpoint):
    a, b = mx.sym.var("a"), mx.sym.var("b")
    symbol = mx.sym.FullyConnected(mx.sym.concat(b, a * b, a), num_hidden=4, no_bias=True, name="fc")
    arguments = {"fc_weight": array(4, 9).as_nd_ndarray()}
    int8, int8_arguments, _, collector, *_ = quantization.quantize_graph(symbol, arguments, {})
    with pytest.raises(dnnlfuse.InputError, match="monitor_all=True"):
        quantization.calib_graph(int8, arguments, {}, collector)
    batches = [
        {name: array(8, 3, seed=seed + at).as_nd_ndarray() for at, name in enumerate("ab")} for seed in (0, 2)
    ]
    block = mx.gluon.SymbolBlock(symbol, [a, b])
    block.collect_params()["fc_weight"]._load_init(arguments["fc_weight"], [mx.cpu()])
    block.register_op_hook(collector.collect, monitor_all=True)
    with pytest.warns(UserWarning):
        expected = [block(*batch.values()) for batch in batches]
    by_monitor = quantization.calib_graph(int8, arguments, {}, collector)
    direct = quantization.quantize_model(symbol, arguments, {}, ["a", "b"], calib_data=batches)
    assert_same(list(by_monitor[1].values()), list(direct[1].values()))
    assert int8_error(bound(int8, int8_arguments | batches[0]).forward()[0], expected[0]) < 0.04


def test_mxnet_quantizes_a_symbol_that_we_cannot_run(checkpoint):
    symbol, *params = checkpoint
    symbol = mx.sym.linalg.det(mx.sym.reshape(symbol.as_nd_ndarray(), (-1, 1, 1)))
    labels = {"label_names": None} if VERSION_1 else {}
    with pytest.warns(UserWarning, match="MXNet's quantizer.*det") as caught:
        int8, *_ = quantized(symbol, *params, calib_mode="naive", **labels)
    assert "_contrib_quantized_conv" in int8.tojson()
    assert sum("DNNLFUSE" in str(each.message) for each in caught) == 1


def test_names_stay_text_and_may_repeat(checkpoint):
    def layer(x, weight):
        return mx.sym.tanh(
            mx.sym.FullyConnected(x, mx.sym.var(weight), num_hidden=8, no_bias=True, name=name), name=name
        )

    name, x = 'couche "é" \\ 层', array(16, 8).as_nd_ndarray()
    symbol = layer(layer(mx.sym.var("data"), "w"), "v")
    arguments = {key: array(8, 8, seed=seed).as_nd_ndarray() / 4 for seed, key in enumerate("wv")}
    int8, int8_arguments, _ = quantization.quantize_model(symbol, arguments, {}, calib_data=[x])
    executor = bound(int8, {**int8_arguments, "data": x})
    assert int8_error(executor.forward()[0], bound(symbol, {**arguments, "data": x}).forward()[0]) < 0.04
    assert int8.list_outputs() == symbol.list_outputs()
    assert model_of(executor).output_names == [f"{name}_output"]


def test_a_quantized_symbol_is_refused(checkpoint):
    with pytest.raises(dnnlfuse.InputError, match="already quantized"):
        quantized(*quantized(*checkpoint))


def test_our_own_function_still_gives_a_model(checkpoint):
    model, *empty = dnnlfuse.quantize_model(*checkpoint, calib_mode="none")
    assert empty == [{}, {}] and layer_precisions(model, {"data": images().shape}) == ["int8", "int8"]
