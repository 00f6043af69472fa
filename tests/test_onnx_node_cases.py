"""Every node test that ships in `onnx` either passes or is refused as unsupported."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from packaging.version import Version

import dnnlfuse

FEWEST_PASSES = 1100  # The number of cases depends on the version of `onnx`.
# Before onnx 1.24, the last for Python 3.10 among them, these expected other values than they do now.
SINCE_CORRECTED = {
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def tolerances(case, dtype):
    """The case's own, but for two kinds of expected value that the graph does not determine.

    float16 answers were rounded at every step, where we round once. And an expanded case inherits its
    operator's demand for no absolute error, though its own nodes compute log(1 + tiny) in that order.
    """
    step = float(np.finfo(dtype).eps)
    atol = 2 * step if "_expanded" in case.name and not case.atol else case.atol
    return {"rtol": max(case.rtol, 2 * step) if dtype == np.float16 else case.rtol, "atol": atol}


def check(case):
    model = dnnlfuse.load(case.model)
    names = [declared.name for declared in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        found = model.run(dict(zip(names, map(as_array, inputs), strict=True)))
        for output, expected in zip(found, map(as_array, outputs), strict=True):
            assert (output.shape, output.dtype) == (expected.shape, expected.dtype)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(output, expected, **tolerances(case, expected.dtype))
            else:
                np.testing.assert_array_equal(output, expected)


def test_node_cases_pass_or_are_refused():
    with warnings.catch_warnings():  # Making the cases overflows on purpose.
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    if Version(onnx.__version__) < Version("1.24"):
        cases = [case for case in cases if case.name not in SINCE_CORRECTED]
    passes, faults = 0, []
    for case in cases:
        try:
            check(case)
            passes += 1
        except dnnlfuse.UnsupportedError:
            pass
        except Exception as error:
            faults.append(f"{case.name}: {error!r:.300}")
    assert not faults, "\n".join(faults)
    assert passes >= FEWEST_PASSES
