"""ONNX's random operators: their distributions, and what a seed means."""

import pickle

import numpy as np
import pytest
from onnx import parser

import dnnlfuse
from dnnlfuse.graph.operators.custom import REGISTERED, Registration
from testkit.checks import assert_close, relative_error
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized

MANY = 40_000
HALVES = np.full((4, 50), 0.5, np.float32)
# Each reads constants alone, which would get any other operator folded.
DRAWS = {
    "RandomNormal": ((), {"shape": [4, 50]}),
    "RandomUniform": ((), {"shape": [4, 50]}),
    "RandomNormalLike": ((HALVES,), {}),
    "RandomUniformLike": ((HALVES,), {}),
    "Bernoulli": ((HALVES,), {}),
    "Multinomial": ((HALVES,), {"sample_size": 50}),
    "Dropout": ((HALVES, 0.5, True), {}),
}


def drawn(op, *inputs, **attrs):
    net = OnnxNet()
    return dnnlfuse.load(net.proto(net(op, *map(net.fed, inputs), seed=1.0, **attrs))).run(net.feeds)[0]


@pytest.mark.parametrize("op", DRAWS)
def test_each_node_draws_anew_in_each_call(op):
    net, (inputs, attrs) = OnnxNet(), DRAWS[op]
    model = dnnlfuse.load(net.proto(*(net("Identity", net(op, *inputs, **attrs)) for _ in range(2))))
    assert len({x.tobytes() for _ in range(2) for x in model.run({})}) == 4


@pytest.mark.parametrize("op", DRAWS)
def test_a_seed_gives_each_fresh_model_the_same_series(op, tmp_path):
    net, (inputs, attrs) = OnnxNet(), DRAWS[op]
    seeds = (7, 7, 8) if op == "Dropout" else (0.25, 0.25, 0.5)
    proto = net.proto(*(net(op, *inputs, seed=seed, **attrs) for seed in seeds))
    model = dnnlfuse.load(proto)
    first, second = model.run({}), model.run({})
    assert np.array_equal(first[0], first[1])
    assert len({x.tobytes() for x in (*first, *second)}) == 4
    model.save(tmp_path / "m.dnnlfuse")
    for fresh in (
        dnnlfuse.load(proto, backend="REFERENCE"),
        dnnlfuse.load(tmp_path / "m.dnnlfuse"),
        pickle.loads(pickle.dumps(model)),
    ):
        fresh.explain({})
        assert_close([*fresh.run({}), *fresh.run({})], [*first, *second], 0)


def test_a_series_goes_on_across_shapes_and_the_rounds_of_a_loop():
    body = parser.parse_graph("""body (int64 round, bool on) => (bool go, float[N] noise) {
        go = Identity(on)  noise = RandomUniformLike<seed=1.0>(x0)
    }""")
    net = OnnxNet()
    net.input(1)
    model = dnnlfuse.load(net.proto(net("Loop", 3, True, body=body)))
    numbers = np.concatenate([model(np.zeros(size, np.float32)) for size in (2, 3, 4, 2)], axis=None)
    assert np.array_equal(numbers, drawn("RandomUniform", shape=[33]))


@pytest.mark.parametrize(("code", "dtype"), [(1, np.float32), (10, np.float16), (11, np.float64)])
def test_normal_and_uniform_numbers_have_their_moments(code, dtype):
    normal = drawn("RandomNormalLike", np.zeros(MANY, np.int64), mean=3.0, scale=2.0, dtype=code)
    uniform = drawn("RandomUniformLike", np.zeros(MANY, dtype), low=-1.0, high=5.0)
    assert normal.dtype == uniform.dtype == dtype
    moments = [statistic(x, dtype=float) for x in (normal, uniform) for statistic in (np.mean, np.std)]
    np.testing.assert_allclose([*moments, uniform.min(), uniform.max()], [3, 2, 2, 3**0.5, -1, 5], atol=0.04)


def test_classes_and_coins_come_with_their_chances():
    chances = np.float32([0, 0.1, 0.9, 1])
    np.testing.assert_allclose(drawn("Bernoulli", np.tile(chances, (MANY, 1))).mean(0), chances, atol=0.01)
    classes = drawn("Multinomial", np.float32([[-np.inf, 90, 90 + np.log(3)]]), sample_size=MANY)
    assert (classes.dtype, classes.shape, classes.min()) == (np.int32, (1, MANY), 1)
    assert (classes == 2).mean() == pytest.approx(0.75, abs=0.01)


def test_a_registered_function_takes_the_place_of_a_draw(monkeypatch):
    monkeypatch.setitem(REGISTERED, "RandomNormalLike", Registration(lambda x, seed: x + seed, None))
    assert_close([drawn("RandomNormalLike", HALVES)], [HALVES + 1], 0)


def test_dropout_trains_only_when_told_to():
    net = OnnxNet()
    x, ratio, training = net.input(MANY), net.fed(np.array(0.2, np.float32)), net.fed(np.array(True))
    model, x = dnnlfuse.load(net.proto(*net("Dropout", x, ratio, training, seed=1, outputs=2))), net.feeds[x]
    y, kept = model.run(net.feeds)
    assert kept.mean() == pytest.approx(0.8, abs=0.01)
    assert_close([y], [x * kept / 0.8], 1e-6)
    assert_close(model.run(net.feeds | {training: np.array(False)}), [x, np.ones(MANY, bool)], 0)


@pytest.mark.parametrize(
    ("op", "attrs", "mean"),
    [
        ("RandomNormalLike", {"mean": 3.0, "scale": 0.5}, 3),
        ("RandomUniformLike", {"low": 2.0, "high": 3.0, "dtype": 11}, 2.5),
        ("RandomNormal", {"shape": [MANY], "mean": -1.0}, -1),
        ("Bernoulli", {}, 0.2),
        ("Multinomial", {"sample_size": 2}, 0.5),
        ("Dropout", {}, 0.2),
    ],
)
def test_an_exported_draw_keeps_its_distribution_and_its_seed(op, attrs, mean, tmp_path):
    net = OnnxNet()
    x = net.fed(np.full((MANY, 2), 0.2, np.float32))
    inputs = {"RandomNormal": (), "Dropout": (x, 0.3, net.fed(np.array(True)))}.get(op, (x,))
    model = dnnlfuse.load(net.proto(net(op, *inputs, seed=2 if op == "Dropout" else 2.0, **attrs)))
    model.save(path := tmp_path / "m.onnx")
    [found], [again], [own] = *(run_unoptimized(path, net.feeds) for _ in range(2)), model.run(net.feeds)
    assert (found.shape, found.dtype) == (own.shape, own.dtype)
    assert np.array_equal(found, again)
    np.testing.assert_allclose([found.mean(), own.mean(), found.std()], [mean, mean, own.std()], atol=0.02)


@pytest.mark.int8
def test_a_quantized_model_keeps_its_noise_and_its_seed():
    net = OnnxNet()
    hidden = net("MatMul", net.input(64, 32), net.random(32, 32, scale=0.2))
    noisy = net("Add", hidden, net("RandomNormalLike", hidden, seed=5.0))
    model = dnnlfuse.load(net.proto(net("MatMul", noisy, net.random(32, 32))))
    quantized = dnnlfuse.quantize_net(model, calib_data=net.feeds)
    assert {layer.precision for layer in quantized.quantization_report.layers} == {"int8"}
    for _ in range(2):
        assert relative_error(*quantized.run(net.feeds), *model.run(net.feeds)) < 0.05
