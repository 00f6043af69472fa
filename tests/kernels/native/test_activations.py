"""Every row of the eltwise table for which the C kernels have a function."""

import pytest

import dnnlfuse
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.native.library import native
from dnnlfuse.onednn.platform import loaded_platform
from testkit.checks import assert_matches_reference, compute_steps
from testkit.graphs.canonical import Sketch
from testkit.graphs.eltwise import sample_parameters
from testkit.kernels.native import eager_native_kernels

pytestmark = [pytest.mark.int8, pytest.mark.skipif(not native(), reason="the C kernels are not built")]


def is_carried(row):
    stages = row.stages(sample_parameters(row))
    return native() and len(stages) == 1 and f"activation_{stages[0].algorithm}" in native().microkernels


@pytest.mark.parametrize("row", list(filter(is_carried, ELTWISE.values())), ids=lambda row: row.name)
@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_it_is_carried(row, precision):
    if precision == "int8" and (loaded_platform().has_avx512 or loaded_platform().has_vnni):
        pytest.skip("needs AVX2 without VNNI")
    sketch = Sketch()
    y = sketch("conv", sketch.input(2, 3, 9, 7), sketch.random(21, 3, 2, 2), sketch.random(21))
    model = sketch.model(sketch(row.name, y, **sample_parameters(row)))
    with eager_native_kernels():
        if precision == "int8":
            model = dnnlfuse.quantize_net(model, calib_data=sketch.feeds)
        step = compute_steps(model, sketch.feeds)[-1]
        assert (step["engine"], step["precision"], step["post_ops"]) == ("native", precision, [row.name])
        assert_matches_reference(model, sketch.feeds, tolerance=1e-5)
