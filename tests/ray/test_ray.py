"""Inference and calibration on a local Ray. All that needs one is a single test, so only one is started."""

import importlib
import importlib.util
import os
import re
import signal

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.capacity import usable_cpus
from dnnlfuse.model import program_of
from testkit.checks import assert_close, relative_error
from testkit.graphs.nets import Net

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra `ray`")
ROWS, BATCH = 100, 16


@pytest.fixture(autouse=True)
def example():
    """Imported before Ray, since it holds the settings that keep Ray on this machine."""
    return importlib.import_module("examples.ray_batch")


@pytest.fixture
def ray(example, monkeypatch):
    assert not example.ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported without its settings"
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # An actor's CPUs must count for more than this.
    with example.local_ray():
        assert [node["NodeManagerAddress"] for node in example.ray.nodes()] == ["127.0.0.1"]
        monkeypatch.setattr(
            example.ray.data.DataContext.get_current().execution_options, "preserve_order", True
        )
        yield example.ray


@pytest.fixture
def model(net):
    y = sym.relu(net.batch_norm(net.conv(net.input(ROWS, 4, 12, 12), 4, 16), 16))
    y = sym.Pooling(sym.relu(net.conv(y, 16, 16)), kernel=(4, 4), stride=(4, 4))
    return net.load(net.fc(y, 144, 10, name="fc"))


@pytest.fixture
def images(net, model):
    """They drift, so that no worker's share has the statistics of the whole."""
    drift = np.linspace(0, 2, ROWS, dtype=np.float32).reshape(-1, 1, 1, 1)
    return net.feeds["data"] * (2.5 - drift) + drift


def test_on_a_local_ray(ray, example, model, images, tmp_path, capsys):
    small = check_calibration_is_the_local_one(ray, model, images)
    check_calibration_of_tokens_meets_a_target(ray)
    check_calibration_names_mistakes(ray, model, images)
    check_an_actor_loads_once_for_its_cpus(ray, small, images)
    check_every_row_survives_a_killed_actor(ray, model, images, tmp_path)

    example.main()
    labelled, agreeing = map(
        int, re.search(r"Labelled (\d+) images; (\d+)", capsys.readouterr().out).groups()
    )
    assert labelled == 512 and agreeing > 480


def dataset_of(ray, array):
    """Its blocks do not line up with the batches."""
    rows = [{"id": index, "x": row} for index, row in enumerate(array)]
    return ray.data.from_items(rows, override_num_blocks=5)


def quantized_both_ways(ray, model, array, **options):
    batches = np.split(array, range(BATCH, len(array), BATCH))
    local = dnnlfuse.quantize_net(model, calib_data=batches, **options)
    merged = dnnlfuse.ray.quantize_net(
        model, dataset_of(ray, array), columns={"data": "x"}, batch_size=BATCH, workers=3, **options
    )
    found, expected = merged.quantization_report, local.quantization_report
    assert found.returned_to_float == expected.returned_to_float
    assert found.output_errors == pytest.approx(expected.output_errors, rel=0.02)
    for layer, twin in zip(found.layers, expected.layers, strict=True):
        assert (layer.precision, layer.input_zero_point) == (twin.precision, twin.input_zero_point)
        assert (layer.input_scale or 0) == pytest.approx(twin.input_scale or 0, rel=1e-5)
        assert layer.error == pytest.approx(twin.error, rel=0.02)
    return merged, local


def int8_weights(model):
    values = [node.operands[0] for node in program_of(model).graph.nodes if node.op == "dequantize"]
    return np.concatenate([value.array().ravel() for value in values if value.constant])


def check_calibration_is_the_local_one(ray, model, images):
    for options in (
        {"calib_mode": "none"},
        {"calib_mode": "naive", "num_calib_examples": 70},
        {"calib_mode": "entropy", "quantized_dtype": "int8", "num_calib_batches": 4},
        {},
    ):
        merged, local = quantized_both_ways(ray, model, images, **options)
        # Covariances are summed in another order, which can tip a weight that lies between two codes.
        assert np.mean(int8_weights(merged) == int8_weights(local)) > 0.98
    assert relative_error(merged(images), model(images)) < 0.03
    return merged


def check_calibration_of_tokens_meets_a_target(ray):
    """One channel is an outlier, and the second layer takes a small difference of large numbers."""
    net = Net()
    x = net.input(40, 8, 32)
    y = net.fc(x, 32, 32, flatten=False, name="a")
    weight = net.rng.standard_normal((32, 32)) / 6
    weight = net.constant(weight - weight.mean(1, keepdims=True))
    y = sym.broadcast_add(y, 100 * sym.slice_axis(x, axis=2, begin=0, end=1))
    model = net.load(sym.FullyConnected(y, weight, num_hidden=32, no_bias=True, flatten=False, name="b"))
    net.feeds["data"][-1, :, 3] *= 10
    merged, _ = quantized_both_ways(ray, model, net.feeds["data"], max_error=0.04)
    assert merged.quantization_report.returned_to_float == ["b"]


def check_calibration_names_mistakes(ray, model, images):
    broken, huge = images.copy(), images.copy()
    broken[90, 0], huge[90] = np.nan, 3e38
    for data, options, message in (
        (dataset_of(ray, broken), {}, "^calibration batch 5: input 'data' holds NaN"),
        (dataset_of(ray, huge), {}, "^calibration batch 5: tensor '.*' holds NaN or Inf"),
        (dataset_of(ray, images), {"columns": None}, "no column 'data' for input 'data'.*'id', 'x'"),
        (dataset_of(ray, images), {"LayerOutputCollector": object()}, "cannot be merged"),
        (dataset_of(ray, images), {"workers": 0}, "workers must be a positive"),
        (ray.data.from_items([]), {}, "calib_data is empty"),
        (images, {}, "must be a Ray dataset"),
    ):
        with pytest.raises(dnnlfuse.InputError, match=message):
            dnnlfuse.ray.quantize_net(
                model, data, **{"columns": {"data": "x"}, "batch_size": BATCH, **options}
            )


def predicted(ray, predictor, model, images, actors, num_cpus):
    results = dataset_of(ray, images).map_batches(
        predictor,
        fn_constructor_kwargs={"model": model, "columns": {"data": "x"}, "keep": "id"},
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_cpus=num_cpus,
        batch_size=BATCH,
    )
    rows = sorted(results.take_all(), key=lambda row: row["id"])
    assert [row["id"] for row in rows] == list(range(len(images)))
    return {column: np.stack([row[column] for row in rows]) for column in rows[0]}


def check_an_actor_loads_once_for_its_cpus(ray, small, images):
    class Telling(dnnlfuse.ray.Predictor):
        def __call__(self, batch):
            self.first_model = getattr(self, "first_model", self.model)
            self.calls = getattr(self, "calls", 0) + (self.model is self.first_model)
            facts = {"threads": program_of(self.model).settings.threads, "calls": self.calls}
            return super().__call__(batch) | {name: np.full(len(batch["id"]), facts[name]) for name in facts}

    columns = predicted(ray, Telling, small, images, actors=1, num_cpus=2)
    assert relative_error(columns["fc_output"], small(images)) < 1e-3
    assert set(columns["threads"]) == {min(2, usable_cpus())}
    assert columns["calls"].max() >= ROWS / BATCH


def check_every_row_survives_a_killed_actor(ray, model, images, folder):
    class Mortal(dnnlfuse.ray.Predictor):
        def __call__(self, batch):
            if 58 in batch["id"] and not (folder / "killed").exists():  # In its block's second batch.
                (folder / "killed").write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch) | {"pid": np.full(len(batch["id"]), os.getpid())}

    model.save(folder / "model.dnnlfuse")
    columns = predicted(ray, Mortal, folder / "model.dnnlfuse", images, actors=2, num_cpus=1)
    assert columns["pid"][58] != int((folder / "killed").read_text())
    assert_close([columns["fc_output"]], [model(images)])


def ragged(*rows):
    column = np.empty(len(rows), object)
    column[:] = [np.asarray(row) if row is not None else None for row in rows]
    return column


@pytest.fixture
def pair(net):
    a, b = net.input(2, 3, name="a"), net.input(2, 3, name="b")
    return net.load(sym.relu(a - b, name="gap"), sym.sum(a, name="total"), backend="NONE")


def test_columns_feed_inputs_and_pass_through(pair):
    predictor = dnnlfuse.ray.Predictor(pair, columns={"a": "left"}, keep=["name"], outputs="gap")
    batch = {"left": ragged([1, 2, 3], [4, 5, 6]), "b": np.full((2, 3), 2.0), "name": np.array(["p", "q"])}
    result = {column: array.tolist() for column, array in predictor(batch).items()}
    assert result == {"name": ["p", "q"], "gap": [[0, 0, 1], [2, 3, 4]]}
    assert predictor.model.backend == "NONE"


@pytest.mark.parametrize(
    ("options", "a", "message"),
    [
        ({"columns": {"left": "a"}}, np.ones((2, 3)), "no input 'left'"),
        ({"columns": ["a"]}, np.ones((2, 3)), "columns must map"),
        ({"columns": {"a": "left"}}, np.ones((2, 3)), "no column 'left' for input 'a'"),
        ({"keep": "id"}, np.ones((2, 3)), "no column 'id' to keep"),
        ({"keep": "gap_output"}, np.ones((2, 3)), "two columns named 'gap_output'"),
        ({}, ragged([1, 2, 3], [4, 5]), r"'a' has shapes \(2,\) and \(3,\)"),
        ({}, ragged([1, 2, 3], None), "'a' has missing values"),
        ({}, np.ones((2, 3)), "'total_output' has shape .* for 2 rows"),
    ],
)
def test_a_predictor_names_mistakes(pair, options, a, message):
    with pytest.raises(dnnlfuse.InputError, match=message):
        dnnlfuse.ray.Predictor(pair, **options)({"a": a, "b": np.ones((2, 3))})
