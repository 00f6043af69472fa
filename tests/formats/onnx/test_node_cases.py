"""Every node test that ships in `onnx` passes, but for those that are listed as refused."""

import re
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from packaging.version import Version

import dnnlfuse

REFUSED = re.compile(
    r"""test_(
        # Element types.
        .*(BFLOAT16|bfloat16|_bf16|FLOAT8|FLOAT4|INT4|INT2).* | dequantizepacked_.*
      | (de)?quantizelinear_(e4m3|e5m2|float4|u?int[24]).*
        # Strings.
      | (ai_onnx_ml|string|strnormalizer|tfidfvectorizer|regex|image_decoder)_.* | equal_string.*
        # Sequences and optionals as a model's inputs or outputs.
      | sequence_.* | optional_get_element_(optional_.*|sequence)
      | optional_has_element_(tensor|optional|empty_optional)_input
      | split_to_sequence_.* | (identity|if)_(opt|seq|sequence) | loop1[36]_seq.*
        # Training.
      | (adagrad|adam|(nesterov_)?momentum)(_multiple)? | batchnorm_.*_training_mode
        # Other forms.
      | scan_sum | averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True
    )""",
    re.VERBOSE,
)
# Their expected values are one draw from NumPy's global generator, which no runtime can repeat.
COIN_TOSSES = re.compile(r"test_bernoulli.*")
LEAST_PASSING = 1928  # With onnx 1.24, and not counting the coin tosses.
LISTED_OPSET = 29  # The newest of onnx 1.24. The list cannot know the cases of a later one.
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
            if COIN_TOSSES.fullmatch(case.name):
                assert np.isin(output, (0, 1)).all()
            elif expected.dtype.kind == "f":
                np.testing.assert_allclose(output, expected, **tolerances(case, expected.dtype))
            else:
                np.testing.assert_array_equal(output, expected)


def test_node_cases_pass_or_are_refused():
    with warnings.catch_warnings():  # Making the cases overflows on purpose.
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    if Version(onnx.__version__) < Version("1.24"):
        cases = [case for case in cases if case.name not in SINCE_CORRECTED]
    faults, passing = [], 0
    for case in cases:
        try:
            check(case)
            passing += not COIN_TOSSES.fullmatch(case.name)
            if REFUSED.fullmatch(case.name):
                faults.append(f"{case.name} passes, so take it off the list")
        except dnnlfuse.UnsupportedError as refusal:
            if not REFUSED.fullmatch(case.name) and case.model.opset_import[0].version <= LISTED_OPSET:
                faults.append(f"{case.name} is not listed: {refusal!s:.300}")
        except Exception as error:
            faults.append(f"{case.name}: {error!r:.300}")
    assert not faults, "\n".join(faults)
    assert passing >= (LEAST_PASSING if Version(onnx.__version__) >= Version("1.24") else 1000)
