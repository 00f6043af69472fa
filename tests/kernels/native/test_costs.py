"""Being right and being faster are separate questions, and both are put to the target."""

from dataclasses import replace

import numpy as np
import pytest

from dnnlfuse.kernels.native import costs
from dnnlfuse.native.library import native
from dnnlfuse.onednn.platform import Isa, Platform
from dnnlfuse.target import Target
from testkit.checks import assert_matches_reference, compute_steps
from testkit.graphs.canonical import Sketch
from testkit.kernels.native import eager_native_kernels

pytestmark = [pytest.mark.int8, pytest.mark.skipif(not native(), reason="the C kernels are not built")]


@pytest.fixture
def plan_as_if(monkeypatch):
    real = Target.of_this_machine

    def on(isa):
        monkeypatch.setattr(
            Target, "of_this_machine", lambda *given: replace(real(*given), platform=Platform(isa, None))
        )

    with eager_native_kernels():
        yield on


@pytest.mark.parametrize(("size", "engine"), [(1, "onednn"), (12, "native")])
@pytest.mark.parametrize("layer", ["dense", "depthwise", "fc", "matmul", "softmax"])
def test_a_small_step_alone_is_onednns_and_either_engine_is_right(size, engine, layer):
    sketch = Sketch()
    x = sketch.input(size, 8, 32, 16)
    y = {
        "dense": lambda: sketch("conv", x, sketch.random(40, 8, 1, 2)),
        "depthwise": lambda: sketch("conv", x, sketch.random(8, 1, 3, 3), groups=8),
        "fc": lambda: sketch("fc", x, sketch.random(40, 16)),
        "matmul": lambda: sketch("matmul", x, sketch.input(size, 8, 16, 24)),
        "softmax": lambda: sketch("softmax", x, axis=-1),
    }[layer]()
    model = sketch.model(y)
    assert [step["engine"] for step in compute_steps(model, sketch.feeds)] == [engine]
    assert_matches_reference(model, sketch.feeds, tolerance=1e-5)


def int8_step(code):
    sketch = Sketch()
    parameters = sketch.constant(0.1, "float32"), sketch.constant(0, "int32")
    x = sketch("dequantize", sketch("quantize", sketch.input(4, 64), *parameters, dtype="uint8"), *parameters)
    weight = sketch("dequantize", sketch.constant(np.full((16, 64), code), "int8"), *parameters)
    return compute_steps(sketch.model(sketch("fc", x, weight)), sketch.feeds)[-1]


@pytest.mark.parametrize(("code", "is_taken"), [(64, True), (127, False)])
def test_no_cost_rule_gives_a_kernel_weights_that_it_would_saturate(plan_as_if, monkeypatch, code, is_taken):
    plan_as_if(Isa.AVX2_VNNI)  # With VNNI, nothing divides large weights beforehand.
    monkeypatch.setattr(costs, "onednn_int8_is_slow", lambda _: True)
    monkeypatch.setattr(Target, "kernels_use_vnni", False)  # As when an old compiler built them.
    step = int8_step(code)
    assert step["impl"].startswith("direct_int8") == is_taken


@pytest.mark.parametrize(("isa", "is_ours"), [(Isa.AVX512_CORE_VNNI, True), (Isa.AVX512_CORE_AMX, False)])
def test_with_amx_dense_int8_layers_stay_with_onednn(plan_as_if, monkeypatch, isa, is_ours):
    plan_as_if(isa)
    monkeypatch.setattr(Target, "kernels_use_vnni", True)
    step = int8_step(1)
    assert step["engine"] == ("native" if is_ours else "onednn")
