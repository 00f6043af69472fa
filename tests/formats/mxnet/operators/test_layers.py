import json

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.checks import assert_close
from testkit.mxnet.operators import assert_gives, check_operator, normal
from testkit.mxnet.oracle import run_unfused


@pytest.mark.parametrize(
    ("kernel", "attrs"),
    [
        ((3,), {"stride": (2,), "pad": (1,)}),
        ((3, 2), {"stride": (2, 1), "pad": (0, 2), "dilate": (1, 2)}),
        ((3, 3), {"num_group": 2, "no_bias": True}),
        ((1, 1), {"num_group": 4, "pad": (1, 1)}),
        ((2, 3, 1), {"stride": (1, 2, 2), "pad": (1, 1, 0)}),
    ],
    ids=str,
)
@pytest.mark.parametrize("op", ["Convolution", "Deconvolution"])
def test_convolutions(op, kernel, attrs):
    groups, no_bias = attrs.get("num_group", 1), attrs.get("no_bias", False)
    channels = (8, 4 // groups) if op == "Convolution" else (4, 8 // groups)
    stored = [normal(*channels, *kernel)] + [normal(8)] * (not no_bias)
    x = normal(2, 4, *(7, 6, 5)[: len(kernel)])
    check_operator(
        op, x, *stored, stored=len(stored), kernel=kernel, num_filter=8, **attrs | {"no_bias": no_bias}
    )


@pytest.mark.parametrize(
    "attrs", [{"adj": (1, 0)}, {"adj": (1, 1), "pad": (1, 2)}, {"target_shape": (0, 0)}], ids=str
)
def test_deconvolution_sizes(attrs):
    x, weight = normal(2, 4, 5, 6), normal(4, 3, 3, 3)
    check_operator("Deconvolution", x, weight, stored=1, kernel=(3, 3), stride=(2, 2), num_filter=3, **attrs)


def test_a_target_shape_stands_for_pad_and_adj():
    # MXNet's oneDNN path cannot run target_shape itself.
    x, weight = normal(2, 4, 5, 6), normal(4, 3, 3, 3)
    shared = {"kernel": (3, 3), "stride": (2, 2), "num_filter": 3}
    explicit = check_operator("Deconvolution", x, weight, stored=1, pad=(1, 2), adj=(1, 0), **shared)
    node = sym.Deconvolution(sym.Variable("x"), sym.Variable("w"), target_shape=(10, 9), pad=(5, 5), **shared)
    assert_gives(node, {"w": weight}, {"x": x}, explicit.run({"input0": x}))


@pytest.mark.parametrize(
    "window",
    [
        {"kernel": (3, 3)},
        {"kernel": (3, 2), "stride": (2, 3), "pad": (1, 1), "pooling_convention": "full"},
        {"kernel": (3,), "stride": (2,), "pad": (1,)},
        {"kernel": (2, 2, 3), "stride": (2, 2, 2), "pooling_convention": "full"},
        {"kernel": (2, 2), "global_pool": True},
        {"kernel": (2, 3), "stride": (2, 2), "layout": "NHWC"},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "kind",
    [
        {"pool_type": "max"},
        {"pool_type": "avg"},
        {"pool_type": "avg", "count_include_pad": False},
        {"pool_type": "sum"},
        *({"pool_type": "lp", "p_value": power} for power in (1, 2, 3)),
    ],
    ids=str,
)
def test_pooling(kind, window):
    check_operator("Pooling", normal(2, 4, *(8, 7, 6)[: len(window["kernel"])]), **kind, **window)


@pytest.mark.parametrize(
    "attrs", [{}, {"fix_gamma": False, "eps": 0.1}, {"fix_gamma": False, "axis": -1}], ids=str
)
@pytest.mark.parametrize("shape", [(3, 4), (2, 4, 4), (2, 4, 3, 4)], ids=str)
def test_batch_norm(shape, attrs):
    gamma, beta, mean, spread = normal(4, 4)
    check_operator("BatchNorm", normal(*shape), gamma, beta, mean, np.abs(spread), stored=4, **attrs)


@pytest.mark.parametrize("act_type", ["leaky", "elu", "selu", "gelu"])
@pytest.mark.parametrize("attrs", [{}, {"slope": 0.1, "lower_bound": 0.2}], ids=str)
def test_leaky_relu(act_type, attrs):
    check_operator("LeakyReLU", normal(2, 3, 4), act_type=act_type, **attrs)


@pytest.mark.parametrize(("shape", "slopes"), [((2, 3), 3), ((2, 3, 4, 3), 3), ((2, 3, 4), 1)], ids=str)
def test_prelu(shape, slopes):
    check_operator("LeakyReLU", normal(*shape), normal(slopes), stored=1, act_type="prelu")


@pytest.mark.parametrize(
    ("op", "label", "attrs"),
    [
        ("SoftmaxOutput", (2, 3), {"preserve_shape": True}),
        ("SoftmaxOutput", (2, 4), {"multi_output": True, "use_ignore": True}),
        ("SoftmaxOutput", (2, 3, 4), {"normalization": "batch"}),
        ("LinearRegressionOutput", (2, 3, 4), {"grad_scale": 2}),
        ("LogisticRegressionOutput", (2, 3, 4), {}),
        ("MAERegressionOutput", (2, 3, 4), {}),
        ("MakeLoss", None, {"grad_scale": 2}),
        ("SoftmaxActivation", None, {}),
        ("SoftmaxActivation", None, {"mode": "channel"}),
    ],
    ids=str,
)
def test_loss_heads(op, label, attrs):
    labels = [np.zeros(label, np.float32)] if label else []
    check_operator(op, normal(2, 3, 4), *labels, stored=len(labels), **attrs)


def test_pooling_without_a_convention_rounds_down_in_files_of_any_age(tmp_path):
    nodes = [
        {"op": "null", "name": "x", "param": {}, "inputs": []},
        {
            "op": "Pooling",
            "name": "pool",
            "param": {"kernel": "(2,2)", "stride": "(2,2)"},
            "inputs": [[0, 0]],
        },
    ]
    text = json.dumps({"nodes": nodes, "arg_nodes": [0], "heads": [[1, 0]]})
    (path := tmp_path / "old-symbol.json").write_text(text)
    feeds = {"x": normal(1, 2, 5, 5)}
    assert_close(dnnlfuse.load(path, {}).run(feeds), run_unfused(text, {}, feeds))


@pytest.mark.parametrize("pool_type", ["max", "avg", "sum"])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel": (3, 3), "pad": (1, 1)},
        {"kernel": (3, 2), "stride": (2, 3), "pad": (1, 0), "pooling_convention": "full"},
        {"kernel": (3, 3), "stride": (2, 2), "pooling_convention": "full"},
        {"kernel": (2, 2), "pad": (1, 1), "global_pool": True},
    ],
    ids=str,
)
def test_the_first_pooling_pads_with_zeros_and_divides_by_the_kernel(pool_type, window):
    check_operator("Pooling_v1", normal(2, 3, 8, 7) - 2, pool_type=pool_type, **window)
