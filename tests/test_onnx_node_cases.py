"""Every node test that ships in `onnx` either passes or is refused as unsupported."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import dnnlfuse

FEWEST_PASSES = 1100  # The number of cases depends on the version of `onnx`.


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
