"""An operator's traits take effect with no edit outside its declaration."""

from unittest import mock

import numpy as np
import pytest

from dnnlfuse.graph import Constant, Value
from dnnlfuse.graph.registry import OPERATORS, like_first, operator
from dnnlfuse.graph.traits import Traits, always
from dnnlfuse.model import program_of
from testkit.checks import assert_close, assert_matches_reference, compute_steps, plan_of
from testkit.graphs.canonical import Sketch
from testkit.kernels.slicing import slice_from


@pytest.fixture
def declare():
    def with_traits(traits):
        @operator(like_first, traits)
        def cube(x):
            return x * x * x

    with mock.patch.dict(OPERATORS):
        yield with_traits


@pytest.mark.parametrize("separable", [False, True])
def test_a_separable_operator_runs_in_slices(declare, monkeypatch, separable):
    declare(Traits(separable=always) if separable else Traits())
    slice_from(monkeypatch, 1024)
    sketch = Sketch()
    model = sketch.model(sketch("cube", sketch.input(32, 32)))
    assert ("in slices" in plan_of(model, sketch.feeds)["steps"][0]["detail"]) == separable
    assert_close(model.run(sketch.feeds), [sketch.feeds["x0"] ** 3])


@pytest.mark.parametrize("pixelwise", [False, True])
def test_a_pixelwise_operator_skips_discarded_pixels(declare, pixelwise):
    declare(Traits(pixelwise=always) if pixelwise else Traits())
    sketch = Sketch()
    y = sketch("conv", sketch("cube", sketch.input(1, 4, 16, 16)), sketch.random(4, 4, 1, 1), strides=(2, 2))
    model = sketch.model(y)
    plan = program_of(model).plan_for((1, 4, 16, 16))
    [cubed] = [step.call.tensors[-1].layout.shape for step in plan.steps if step.op == "cube"]
    assert cubed == ((1, 4, 8, 8) if pixelwise else (1, 4, 16, 16))
    assert_matches_reference(model, sketch.feeds)


def test_a_weight_that_is_stored_as_codes_does_not_make_its_layer_int8():
    sketch = Sketch()
    codes, scales = sketch.rng.integers(-127, 128, (24, 32), np.int8), sketch.rng.uniform(0.01, 0.02, 24)
    weight = Value.holding(Constant.stored_as(Constant.of(codes), scales))
    model = sketch.model(sketch("mul_scalar", sketch("fc", sketch.input(5, 32), weight), scalar=3.0))
    assert [(step["precision"], step["post_ops"]) for step in compute_steps(model, sketch.feeds)] == [
        ("f32", [])
    ]
    assert_close(model.run(sketch.feeds), [3 * sketch.feeds["x0"] @ codes.T * scales], 1e-5)
    assert weight.constant.nbytes == codes.nbytes + 4 * 24
