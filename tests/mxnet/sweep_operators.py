"""Every name that is listed as supported, against the MXNet that is installed. test_live_mxnet.py runs this.

An operator that needs no attribute gets a case from its signature. Any other has cases here, or a test of its
own in mxnet_operators/.
"""

import contextlib
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators import TRANSLATORS
from dnnlfuse.formats.mxnet.operators.sampling import SAMPLERS
from dnnlfuse.graph import Builder, Value
from testkit.checks import assert_close
from testkit.mxnet.operators import normal
from testkit.mxnet.registry import Registered
from testkit.mxnet.shim import import_mxnet

mx = import_mxnet()
IS_VERSION_1 = mx.__version__.startswith("1")
REGISTERED = {name: found for name in TRANSLATORS if (found := Registered.named(name))}
TESTS = Path(__file__).parents[1]
NAMED_BY_A_TEST = {
    word
    for path in TESTS.glob("formats/mxnet/operators/*.py")
    for word in re.findall(r"\w+", path.read_text())
}

# With ties, zeros, halves, and every pair of signs.
LEFT = np.float32([[-2.5, -1.5, 0, 0.5], [1.5, 2, 3, -2], [0.25, 0, -0.75, 7]])
RIGHT = np.float32([[2, -1.5, 3, -2], [1.5, 0.5, -2, -0.75], [4, 1, 2, 2]])
WHOLE = np.int32([[5, 12, 0, 7], [3, 9, 1, 6]]), np.int32([[1, 3, 2, 0], [3, 2, 4, 1]])
IMAGE, STATISTICS = normal(2, 4, 5, 5), [1 + np.abs(normal(4, seed=seed)) for seed in range(4)]
CUBE, MASK = normal(2, 3, 4), LEFT > -1
FILTERS = {"kernel": (3, 3), "num_filter": 6, "pad": (1, 1), "num_group": 2}
WEIGHTS = [normal(6, 2, 3, 3), normal(6)]
OFFSETS, GATES = normal(2, 18, 5, 5) / 2, np.abs(normal(2, 9, 5, 5))
NEED_OTHER_SHAPES = re.compile("_image_.*|batch_take|gather_nd|_np_dot|_npi_matmul")


def each(names, *cases):
    """A case is its arrays and then its attributes."""
    return dict.fromkeys(names.split(), cases)


CASES = {
    **each("amp_cast Cast", (LEFT, {"dtype": "float16"})),
    **each("clip", (LEFT, {"a_min": -1, "a_max": 1.75})),
    **each("hard_sigmoid", (LEFT, {}), (LEFT, {"alpha": 0.3, "beta": 0.1})),
    **each("_contrib_quadratic", (LEFT, {"a": 2, "c": -1})),
    **each(
        "Activation",
        *[(LEFT, {"act_type": kind}) for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign")],
    ),
    **each("_npx_constraint_check", (LEFT > -3, {"msg": "too low"})),
    **each("Dropout", (LEFT, {"p": 0.3})),
    **each("_zeros_without_dtype", ({"shape": (2, 3), "dtype": 0},)),
    **each("_npi_squeeze", (CUBE[:1, :, :1], {}), (CUBE[:1, :, :1], {"axis": (2,)})),
    **each("_npi_norm", (LEFT, {"ord": 3, "axis": (1,), "keepdims": False, "flag": -1})),
    **each("_contrib_BatchNormWithReLU", (IMAGE, *STATISTICS, {"fix_gamma": False})),
    **each("_contrib_interleaved_matmul_selfatt_qk", (normal(3, 2, 24), {"heads": 2})),
    **each("_contrib_interleaved_matmul_selfatt_valatt", (normal(3, 2, 24), normal(4, 3, 3), {"heads": 2})),
    **each("_zeros _ones _npi_zeros _npi_ones", ({"shape": (2, 3), "dtype": "float32"},)),
    **each("_full", ({"shape": (2, 3), "value": 1.5, "dtype": "float32"},)),
    **each("_npi_tri", ({"N": 3, "M": 4, "k": -1},)),
    **each(
        "_npx_reshape",
        *[(CUBE, {"newshape": codes}) for codes in [(4, -1), (-2, -5), (-4,), (-2, -2, -6, 2, -1)]],
    ),
    **each("_np_reshape", (CUBE, {"newshape": (4, -1)})),
    **each("_np_transpose _npi_transpose", (CUBE, {"axes": (1, 2, 0)})),
    **each("_npi_moveaxis", (CUBE, {"source": (0, 1), "destination": (-1, 0)})),
    **each("_npi_repeats", (CUBE, {"repeats": (2,), "axis": 0}), (CUBE, {"repeats": (1, 3), "axis": 0})),
    **each("_npi_roll", (CUBE, {"shift": (5,)}), (CUBE, {"shift": (1, -1), "axis": (0, 2)})),
    **each("_npi_dot", (LEFT, RIGHT.T, {}), (CUBE, normal(3, 4, 2), {}), (CUBE, normal(4), {})),
    **each("_np_diag _npi_diag _npi_diagflat _npi_triu", (LEFT, {"k": 1}), (LEFT[0], {"k": -1})),
    **each("_npi_diagonal", (CUBE, {"offset": 1, "axis1": 2, "axis2": 0})),
    **each("_npi_cumsum", (CUBE, {}), (CUBE, {"axis": 1})),
    **each(
        "_npi_sum _npi_prod _npi_max _npi_min _npi_any _npi_all",
        (LEFT, {}),
        (LEFT, {"axis": (1,), "keepdims": True}),
    ),
    **each(
        " ".join(f"_{family}_atleast_{rank}d" for family in ("np", "npi") for rank in (1, 2, 3)),
        (LEFT, {"num_args": 1}),
        (LEFT[0], {"num_args": 1}),
    ),
    **each(
        "_npi_vstack _npi_hstack _npi_dstack _npi_column_stack Concat _npi_concatenate",
        (LEFT, RIGHT, {"num_args": 2}),
    ),
    **each("add_n", (LEFT, RIGHT, LEFT, {"num_args": 3})),
    **each(
        "masked_softmax masked_log_softmax", (LEFT, MASK, {}), (LEFT, MASK, {"axis": 0, "temperature": 2.0})
    ),
    **each("SVMOutput", (LEFT, LEFT[:, 0], {})),
    **each(
        "Convolution_v1",
        (IMAGE, *WEIGHTS, FILTERS),
        (IMAGE, *WEIGHTS, {**FILTERS, "dilate": (2, 2), "stride": (2, 1)}),
    ),
    **each("BatchNorm_v1", (IMAGE, *STATISTICS, {}), (IMAGE, *STATISTICS, {"fix_gamma": False, "eps": 0.5})),
    **each(
        "_contrib_SyncBatchNorm",
        (IMAGE, *STATISTICS, {"key": "a"}),
        (IMAGE, *STATISTICS, {"key": "a", "fix_gamma": False}),
    ),
    **each("_contrib_DeformableConvolution _npx_deformable_convolution", (IMAGE, OFFSETS, *WEIGHTS, FILTERS)),
    **each(
        "_contrib_ModulatedDeformableConvolution _npx_modulated_deformable_convolution",
        (IMAGE, OFFSETS, GATES, *WEIGHTS, FILTERS),
    ),
    **each("_contrib_interleaved_matmul_encdec_qk", (normal(3, 2, 8), normal(5, 2, 16), {"heads": 2})),
    **each("_contrib_interleaved_matmul_encdec_valatt", (normal(5, 2, 16), normal(4, 3, 5), {"heads": 2})),
}


def cases_of(operator):
    if operator.name in CASES:
        return CASES[operator.name]
    is_plain = 1 <= operator.inputs <= 2 and {*operator.required, *operator.optional} <= {"scalar", "is_int"}
    if not is_plain or NEED_OTHER_SHAPES.fullmatch(operator.name):
        return []
    arrays = (WHOLE if "bitwise" in operator.name else (LEFT, RIGHT))[: operator.inputs]
    if operator.name.endswith("_scalar"):
        scalars = (2, 3) if "bitwise" in operator.name else (2, -1.5)
        return [(*arrays, {"scalar": scalar, "is_int": scalar == int(scalar)}) for scalar in scalars]
    return [(*arrays, {})]


def in_dnnlfuse(name, arrays, attrs):
    variables = [
        {"op": "null", "name": f"x{index}", "attrs": {"__dtype__": array.dtype.name}, "inputs": []}
        for index, array in enumerate(arrays)
    ]
    inputs = [[index, 0, 0] for index in range(len(arrays))]
    node = {"op": name, "name": "node", "attrs": {k: str(v) for k, v in attrs.items()}, "inputs": inputs}
    version = 10901 if IS_VERSION_1 else 20000
    marks = {"mxnet_version": ["int", version], "is_np_shape": ["int", int(mx.is_np_shape())]}
    text = json.dumps({"nodes": [*variables, node], "heads": [[len(arrays), 0, 0]], "attrs": marks})
    model = dnnlfuse.load(SimpleNamespace(tojson=lambda: text), {})
    return model.run({name: arrays[int(name[1:])] for name in model.input_names})


@pytest.mark.parametrize("name", REGISTERED)
def test_an_attribute_is_ignored_where_mxnet_ignores_it(name):
    translator, attrs = TRANSLATORS[name], Attributes({"group": "4"})
    slots = [slot for slot in translator.slots.parameters.values() if slot.kind != slot.VAR_POSITIONAL]
    with contextlib.suppress(ValueError, NotImplementedError):  # For want of its required attributes.
        translator(Builder(), attrs, [Value() for _ in slots])
    if REGISTERED[name].ignores("group"):
        assert not attrs.not_understood()
    else:
        assert attrs.not_understood() or name in (
            "BilinearSampler",
            "MakeLoss",
            "SVMOutput",
        )  # Whose own are idle.


@pytest.mark.parametrize("name", [name for name in REGISTERED if name not in SAMPLERS])
def test_operator(name):
    operator = REGISTERED[name]
    if not (cases := cases_of(operator)):
        spellings = [other for other, found in REGISTERED.items() if found.name == operator.name]
        alike = {other for other in spellings if TRANSLATORS[other] == TRANSLATORS[name]}
        assert alike & NAMED_BY_A_TEST, "no test names it"
    with mx.np_shape(not IS_VERSION_1 or name.startswith("_np")):
        for *arrays, attrs in cases:
            expected, found = operator(arrays, attrs)[:1], in_dnnlfuse(name, arrays, attrs)
            assert found[0].dtype == expected[0].dtype
            assert_close(found, expected, 1e-5)


DRAWS = 20_000
# For each distribution, its parameters in order: as numbers, and a second set for a second row of inputs.
PARAMETERS = {
    "uniform": {"low": (-1, 2), "high": (3, 2.5)},
    "normal": {"loc": (1, -2), "scale": (2, 0.5)},
    "gamma": {"alpha": (0.7, 4), "beta": (2, 0.5)},
    "exponential": {"lam": (2, 0.3)},
    "poisson": {"lam": (2, 30)},
    "binomial": {"n": (5, 40), "p": (0.3, 0.8)},
    "negative_binomial": {"k": (3, 8), "p": (0.3, 0.8)},
    "generalized_negative_binomial": {"mu": (3, 8), "alpha": (0.5, 0)},
}
NUMPY_PARAMETERS = {
    **{name: PARAMETERS[name] for name in ("uniform", "normal")},
    **dict.fromkeys(("laplace", "logistic", "gumbel"), PARAMETERS["normal"]),
    **dict.fromkeys(("exponential", "rayleigh"), {"scale": (2, 0.3)}),  # noqa: RUF024
    **dict.fromkeys(("weibull", "pareto", "powerd"), {"a": (3, 1.5)}),  # noqa: RUF024
    "gamma": {"shape": (0.7, 4), "scale": (2, 0.5)},
}


def sampling_cases(operator):
    """A case is its arrays, its attributes, and the axis along which its draws lie."""
    kind, _, name = operator.name[1:].partition("_")
    if name in ("multinomial", "categorical"):
        chances = np.float32([[0.1, 0, 0.6, 0.3], [0.5, 0.5, 0, 0]])
        return [([chances], {"shape": DRAWS}, 1), ([chances[0]], {"shape": DRAWS, "dtype": "float32"}, 0)]
    if name == "randint":
        return [([], {"low": -2, "high": 5, "shape": (DRAWS,)}, 0)]
    if name == "bernoulli":
        return [([], {"prob": 0.3, "logit": None, "is_logit": False, "size": (DRAWS,)}, 0)]
    if operator.name == "_shuffle":
        return [([normal(DRAWS, 2)], {}, 0)]
    given = (NUMPY_PARAMETERS if kind == "npi" else PARAMETERS)[name.removesuffix("_like").removesuffix("_n")]
    numbers, rows = {key: pair[0] for key, pair in given.items()}, list(map(np.float32, given.values()))
    if kind == "sample":
        return [(rows, {"shape": DRAWS}, 1)]
    if kind == "random":
        return [
            ([normal(DRAWS)], numbers, 0) if name.endswith("like") else ([], {**numbers, "shape": DRAWS}, 0)
        ]
    size = (DRAWS,) if name.endswith("_n") else (DRAWS, 2)
    return [([], {**numbers, "size": (DRAWS,)}, 0), (rows, {**dict.fromkeys(given), "size": size}, 0)]


@pytest.mark.parametrize("name", sorted(SAMPLERS & REGISTERED.keys()))
def test_a_sampler_has_mxnets_distribution(name):
    operator = REGISTERED[name]
    if operator.name == "_sample_multinomial" and not IS_VERSION_1:
        with pytest.raises(dnnlfuse.UnsupportedError, match="counts"):
            in_dnnlfuse(name, [LEFT[0], LEFT], {})
        return
    np.random.seed(0)
    mx.random.seed(0)
    with mx.np_shape(not IS_VERSION_1 or name.startswith("_np")):
        for arrays, attrs, axis in sampling_cases(operator):
            expected, [found] = operator(arrays, attrs)[0], in_dnnlfuse(name, arrays, attrs)
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            for ours, theirs in zip(
                *(np.moveaxis(x, axis, -1).reshape(-1, DRAWS) for x in (found, expected)), strict=True
            ):
                points = np.quantile(theirs, np.linspace(0, 1, 41))
                shares = [(x[:, None] <= points).mean(axis=0) for x in (ours, theirs)]
                assert np.abs(shares[0] - shares[1]).max() < 0.025  # Five standard deviations.
