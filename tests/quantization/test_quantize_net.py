"""The options, the feedback and the errors of `quantize_net`."""

import logging
import sys
import tracemalloc

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import quantize_net, sym
from dnnlfuse.quantization import calibration
from testkit.checks import assert_close, compute_steps, relative_error


@pytest.fixture
def symbol(net):
    y = sym.relu(
        net.batch_norm(net.conv(net.input(8, 16, 8, 8), 16, 32, name="conv0"), 32, name="bn0"), name="relu0"
    )
    y = sym.Pooling(sym.relu(net.conv(y, 32, 32, name="conv1")), kernel=(4, 4), stride=(4, 4), name="pool")
    return net.fc(y, 128, 10, name="fc")


@pytest.fixture
def model(net, symbol):
    return net.load(symbol)


@pytest.fixture
def images(net, model):
    return net.feeds["data"]


def int8_layers(model, images):
    steps = compute_steps(model, {"data": images})
    return [
        step["nodes"][0] for step in steps if step["op"] in ("conv", "fc") and step["precision"] == "int8"
    ]


@pytest.mark.parametrize("granularity", ["channel-wise", "tensor-wise"])
@pytest.mark.parametrize("mode", [None, "naive", "entropy", "none"])
def test_each_mode_is_accurate_and_leaves_the_original(model, images, mode, granularity):
    expected = model(images)
    small = quantize_net(model, calib_data=images, calib_mode=mode, quantize_granularity=granularity)
    assert int8_layers(small, images) == ["conv0", "conv1", "fc"]
    assert 0 < relative_error(small(images), expected) < 0.03
    assert_close([model(images)], [expected], 0)
    assert (small.input_names, small.output_names) == (model.input_names, model.output_names)


@pytest.mark.parametrize("shapes", [{"data": (1, 16, 8, 8)}, [(1, 16, 8, 8)], [("data", (1, 16, 8, 8))]])
def test_without_calibration_ranges_follow_each_call(model, images, shapes):
    small = quantize_net(model, data_shapes=shapes)
    assert int8_layers(small, images) == ["conv0", "conv1", "fc"]
    for factor in (0.01, 100):
        assert relative_error(small(images * factor), model(images * factor)) < 0.04


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: [x],
        lambda x: (batch for batch in [x]),
        lambda x: [(x, np.zeros(len(x)))],
        lambda x: [[x, np.zeros(len(x))]],
        lambda x: [{"data": x}],
        lambda x: {"data": x.astype(np.float64)},
    ],
)
def test_calibration_data_comes_in_any_form(model, images, wrap):
    expected = quantize_net(model, calib_data=images)(images)
    assert_close([quantize_net(model, calib_data=wrap(images))(images)], [expected], 0)


def test_counts_limit_what_is_read(model, images):
    def endless():
        yield images[:4]
        while True:
            yield images * 1000

    expected = quantize_net(model, calib_data=images[:4])(images)
    assert_close([quantize_net(model, calib_data=endless(), num_calib_batches=1)(images)], [expected], 0)
    assert_close([quantize_net(model, calib_data=endless(), num_calib_examples=4)(images)], [expected], 0)
    assert_close([quantize_net(model, calib_data=images, num_calib_examples=4)(images)], [expected], 0)


def test_memory_does_not_grow_with_the_batches(model, images):
    def peak(count):
        tracemalloc.start()
        quantize_net(model, calib_data=(images + index * 1e-3 for index in range(count)))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(300) < 1.2 * peak(30)


@pytest.mark.parametrize(
    ("exclusion", "left"),
    [
        ({"exclude_layers": ["conv1"]}, ["conv0", "fc"]),
        ({"exclude_layers": "bn0"}, ["conv1", "fc"]),
        ({"exclude_layers": ["relu0", "fc"]}, ["conv1"]),
        ({"exclude_layers_match": ["onv"]}, ["fc"]),
        ({"exclude_operators": ["Convolution"]}, ["fc"]),
        ({"exclude_operators": ["_sg_onednn_fully_connected"]}, ["conv0", "conv1"]),
    ],
)
def test_exclusions_use_the_source_names(model, images, exclusion, left):
    assert int8_layers(quantize_net(model, calib_data=images, **exclusion), images) == left


def test_smart_leaves_out_a_layer_that_does_not_pay(model, images):
    assert int8_layers(quantize_net(model, calib_data=images, quantize_mode="smart"), images) == [
        "conv0",
        "conv1",
    ]


def test_a_collector_chooses_the_ranges(model, images):
    class Doubling:
        def __init__(self):
            self.largest = {}

        def collect(self, name, op_name, array):
            self.largest[name] = np.abs(array).max()

        def post_collect(self):
            return {name: (-2 * top, 2 * top) for name, top in self.largest.items()}

    collector = Doubling()
    small = quantize_net(model, calib_data=images, calib_mode="custom", LayerOutputCollector=collector)
    assert collector.include_layers[:2] == ["data", "relu0_output"]
    assert small.quantization_report.layers[0].input_scale == pytest.approx(4 * np.abs(images).max() / 255)


def test_the_report_gives_measured_errors(model, images, caplog):
    with caplog.at_level(logging.INFO):
        small = quantize_net(model, calib_data=images, logger=logging.getLogger("mine"))
    report = small.quantization_report.to_dict()
    assert report["output_errors"]["fc_output"] == pytest.approx(
        relative_error(small(images), model(images)), rel=1e-4
    )
    assert [(layer["name"], layer["precision"]) for layer in report["layers"]] == [
        (name, "int8") for name in ("conv0", "conv1", "fc")
    ]
    assert all(0 < layer["error"] < 0.02 for layer in report["layers"])
    assert "3 of 3 layers" in str(small.quantization_report)
    assert "3 of 3 layers" in caplog.text


def test_progress_shows_on_a_terminal_only(model, images, capsys, monkeypatch):
    quantize_net(model, calib_data=images)
    assert not capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    quantize_net(model, calib_data=images)
    assert "Measuring ranges" in capsys.readouterr().err


@pytest.fixture
def fragile(net):
    """The second layer takes the small difference of large numbers, which 8 bits cannot hold."""
    x = net.input(64, 32)
    y = sym.broadcast_add(net.fc(x, 32, 32, name="a"), 100 * sym.slice_axis(x, axis=1, begin=0, end=1))
    weight = net.rng.standard_normal((32, 32)) / 6
    y = sym.FullyConnected(
        y,
        net.constant(weight - weight.mean(1, keepdims=True)),
        num_hidden=32,
        no_bias=True,
        name="b",
    )
    return net.load(net.fc(sym.tanh(y), 32, 8, name="c"))


def test_a_large_error_is_announced_with_its_cause(net, fragile):
    x = net.feeds["data"]
    with pytest.warns(
        UserWarning, match=r"'c_output' is [\d.]+% off.* are 'b' \([\d.]+%\)\. Pass max_error="
    ):
        small = quantize_net(fragile, calib_data=x)
    assert relative_error(small(x), fragile(x)) > 0.1
    assert str(small.quantization_report).splitlines()[2].startswith("b ")


def test_layers_are_ranked_by_what_they_do_to_the_output(net):
    """The one with the larger error of its own hardly counts."""
    x, weight = net.input(256, 32), net.rng.standard_normal((8, 32))
    offset = sym.broadcast_add(x, 30 * sym.slice_axis(x, axis=1, begin=0, end=1))
    weight = net.constant(weight - weight.mean(1, keepdims=True))
    faint = sym.FullyConnected(offset, weight, num_hidden=8, no_bias=True, name="faint")
    model = net.load(sym.tanh(faint) * 1e-3 + sym.tanh(net.fc(x, 32, 8, name="loud")))
    loud, faint = quantize_net(model, calib_data=net.feeds).quantization_report.ranked()
    assert (loud.name, faint.name) == ("loud", "faint")
    assert faint.error > 5 * loud.error
    alone = quantize_net(model, calib_data=net.feeds, exclude_layers="faint")
    assert loud.output_error == pytest.approx(
        relative_error(alone(**net.feeds), model(**net.feeds)), rel=0.01
    )


def test_max_error_returns_only_the_layer_at_fault(net, fragile):
    x = net.feeds["data"]
    small = quantize_net(fragile, calib_data=x, max_error=0.04)
    assert small.quantization_report.returned_to_float == ["b"]
    assert int8_layers(small, x) == ["a", "c"]
    assert relative_error(small(x), fragile(x)) <= 0.04


def test_the_metric_may_be_the_users(net, fragile):
    x = net.feeds["data"]

    def worst_difference(candidate):
        return np.abs(candidate(x) - fragile(x)).max()

    small = quantize_net(fragile, calib_data=x, metric=worst_difference, max_error=0.1)
    assert small.quantization_report.returned_to_float == ["b"]
    with pytest.raises(dnnlfuse.InputError, match="cannot be met"):
        quantize_net(fragile, calib_data=x, metric=lambda _: 1.0, max_error=0.5)


def test_equalization_rescues_uneven_channels(net, monkeypatch):
    sizes = np.geomspace(0.01, 1, 32)
    first, second = net.rng.standard_normal((2, 32, 32))
    y = sym.FullyConnected(
        net.input(256, 32), net.constant(first * sizes[:, None]), num_hidden=32, no_bias=True
    )
    model = net.load(
        sym.FullyConnected(sym.relu(y), net.constant(second / sizes), num_hidden=32, no_bias=True)
    )
    with_it = quantize_net(model, calib_data=net.feeds, calib_mode="naive").quantization_report.output_errors
    monkeypatch.setattr(calibration, "equalized", lambda observer, graph, *_: graph)
    without = quantize_net(model, calib_data=net.feeds, calib_mode="naive").quantization_report.output_errors
    assert 3 * max(with_it.values()) < max(without.values())


def test_compensated_rounding_helps_on_data_that_it_has_not_seen(net, monkeypatch):
    mixing = net.rng.standard_normal((4, 256))
    seen, unseen = 3 + net.rng.standard_normal((2, 512, 4)) @ mixing
    model = net.load(net.fc(net.input(1, 256), 256, 32))
    with_it = relative_error(quantize_net(model, calib_data=seen)(unseen), model(unseen))
    monkeypatch.setattr(calibration, "measure_inputs", lambda *_: {})
    assert with_it < 0.9 * relative_error(quantize_net(model, calib_data=seen)(unseen), model(unseen))


def test_another_rank_is_refused_since_folding_relied_on_it(net):
    y = net.batch_norm(net.fc(net.input(8, 4), 4, 4, flatten=False), 4)
    with pytest.raises(dnnlfuse.InputError, match=r"'data'.*expected \(\?, \?\)"):
        quantize_net(net.load(y), calib_data=net.feeds)(np.zeros((2, 4, 4)))


def test_data_in_the_place_of_the_dtype_is_pointed_to_its_keyword(model, images):
    with pytest.raises(dnnlfuse.InputError, match=r"^[^\n]*not ndarray; pass sample inputs as calib_data=$"):
        quantize_net(model, images)


def test_quantize_model_returns_a_triple_that_loads(net, symbol, model, images):
    qsym, arg_params, aux_params = dnnlfuse.quantize_model(
        sym=symbol, arg_params=net.params, aux_params={}, calib_data=[images], excluded_sym_names=["conv0"]
    )
    small = dnnlfuse.load(qsym, {**arg_params, **aux_params})
    assert int8_layers(small, images) == ["conv1"]
    assert relative_error(small(images), model(images)) < 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda x: {"calib_data": []}, "empty"),
        (lambda x: {"calib_data": [x, x[:0]]}, "batch 1: input 'data' is empty"),
        (lambda x: {"calib_data": [x, x, x * np.nan]}, "batch 2: input 'data' holds NaN"),
        (lambda x: {"calib_data": [x, np.sign(x) * 3e38]}, "batch 1: tensor '.*_output' holds NaN or Inf"),
        (lambda x: {"calib_data": [x, x[:, :3]]}, "batch 1: with 'data'.*conv0.*16 input channels"),
        (lambda x: {"calib_data": list(x)}, "batch 0: with 'data'.*rank 4"),
        (lambda x: {"calib_data": 3}, "an array or an iterable"),
        (lambda x: {}, "data_shapes"),
        (lambda x: {"calib_mode": "naive"}, "needs calib_data"),
        (lambda x: {"calib_data": x, "calib_mode": "kl"}, "mse, naive, entropy"),
        (lambda x: {"calib_data": x, "calib_mode": "custom"}, "LayerOutputCollector"),
        (lambda x: {"calib_data": x, "exclude_layers": ["conv"]}, "'conv' matches nothing.*conv[01]"),
        (lambda x: {"calib_data": x, "exclude_layers_match": ["zz"]}, "'zz' matches nothing"),
        (lambda x: {"calib_data": x, "exclude_operators": ["Concat"]}, "'Concat' matches nothing"),
        (lambda x: {"calib_data": x, "num_calib_batches": 0}, "num_calib_batches"),
        (lambda x: {"calib_data": x, "weight_bits": 4}, "needs quantize_mode='weights'"),
        (lambda x: {"quantize_mode": "weights", "weight_bits": 3}, "must be 4 or 8"),
        (lambda x: {"calib_data": x, "quantize_mode": "weights", "calib_mode": "naive"}, "no activation"),
        (lambda x: {"calib_data": x, "ctx": "gpu(0)"}, "CPU only"),
    ],
)
def test_a_mistake_is_named(model, images, options, message):
    with pytest.raises(dnnlfuse.InputError, match=message):
        quantize_net(model, **options(images))
