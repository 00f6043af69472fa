"""ONNX's operators that arrange, cut or make elements, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import dnnlfuse
from testkit.checks import compute_steps, plan_of
from testkit.onnx.nets import OnnxNet

HUGE = 2**63 - 1


def filler(number, dtype):
    return numpy_helper.from_array(np.array([number], dtype))


# For each opset: an operator, its inputs after data of (2, 1, 4, 6), and its attributes.
CASES = {
    7: [
        ("Reshape", [[0, -1, 3]], {}),
        ("Unsqueeze", [], {"axes": [5, 0]}),
        ("Squeeze", [], {"axes": [1]}),
        ("Squeeze", [], {}),
        ("Transpose", [], {}),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}),
        ("Slice", [], {"starts": [1, -3], "ends": [99, -1], "axes": [3, 2]}),
        ("Slice", [], {"starts": [1], "ends": [HUGE]}),
        ("Split", [], {"axis": 3, "split": [1, 5], "outputs": 2}),
        ("Split", [], {"axis": 3, "outputs": 3}),
        ("Pad", [], {"pads": [0, 0, 1, 2, 0, 1, 0, -1], "value": 1.5}),
        ("Pad", [], {"pads": [0, 0, 1, 2, 0, 0, 3, 0], "mode": "reflect"}),
        ("Tile", [[1, 3, 1, 2]], {}),
        ("Flatten", [], {"axis": 0}),
        ("SpaceToDepth", [], {"blocksize": 2}),
        ("Dropout", [], {"ratio": 0.9}),
        ("Size", [], {}),
    ],
    13: [
        ("Unsqueeze", [[-1, 1]], {}),
        ("Unsqueeze", [2], {}),
        ("Squeeze", [[-3]], {}),
        ("Flatten", [], {"axis": -1}),
        ("Expand", [[3, 1, 5, 1, 1]], {}),
        ("Expand", [[6]], {}),
        ("Tile", [[1, 0, 1, 2]], {}),
        ("Split", [[0, 4, 2]], {"axis": -1, "outputs": 3}),
        ("Pad", [[0, 0, -1, 2, 0, 0, 1, 0], -2.0], {}),
        ("Pad", [[1, 0, 0, 9, 0, 0, 1, 0]], {"mode": "edge"}),
        ("Dropout", [0.3, False], {"outputs": 2}),
    ],
    19: [
        ("Shape", [], {"start": -3, "end": 99}),
        ("Shape", [], {"start": 3, "end": 1}),
        ("Split", [], {"axis": 2, "num_outputs": 2, "outputs": 2}),
        ("Pad", [[1, 2, 3, 0], None, [-1, 2]], {"mode": "wrap"}),
        ("CenterCropPad", [[3, 7]], {"axes": [-1, 2]}),
        ("Trilu", [-1], {"upper": 0}),
        ("Trilu", [], {}),
    ],
}


@pytest.mark.parametrize("fed", [False, True], ids=["stored", "fed"])
@pytest.mark.parametrize("opset", CASES)
def test_operators_match_with_settings_stored_or_fed(opset, fed):
    net = OnnxNet(opset)
    x, outputs = net.input(2, 1, 4, 6), []
    for op, settings, attrs in CASES[opset]:
        if fed:
            settings = [
                None if given is None else net.fed(np.array(given, "f" if type(given) is float else None))
                for given in settings
            ]
        outputs += np.ravel(net(op, x, *settings, **attrs)).tolist()
    net.check(*outputs, tolerance=0)


def test_slices_clamp_in_both_directions():
    net = OnnxNet()
    x, bounds = net.input(5), (-HUGE, -6, -5, -1, 0, 2, 5, 9)
    cases = itertools.product((*bounds, HUGE), bounds, (1, 3, -1, -2))
    parts = [net("Slice", x, [start], [stop], [-1], [step]) for start, stop, step in cases]
    net.check(net("Concat", *parts, axis=0), tolerance=0)


def test_shape_arithmetic_leaves_no_step():
    net = OnnxNet()
    x = net.input(2, 3, 4)
    batch = net("Unsqueeze", net("Gather", net("Shape", x), 0), [0])
    y = net("Reshape", x, net("Concat", batch, [-1], axis=0))
    model = net.check(y, net("ConstantOfShape", net("Shape", y), value=filler(2**62 + 1, "int64")))
    assert compute_steps(model, net.feeds) == []
    assert "deferred" not in [step["op"] for step in plan_of(model, net.feeds)["steps"]]
    flat, filled = model(np.zeros((5, 1, 2), "f"))
    assert flat.shape == (5, 2) and (filled == 2**62 + 1).all()


def test_tensors_made_from_numbers():
    net = OnnxNet(19)
    x = net.input(3, 5)
    net.check(
        net("ConstantOfShape", np.zeros(0, "int64")),
        net("ConstantOfShape", [2, 0], value=filler(True, bool)),
        net("Range", 10, -3, -4),
        net("Range", 3, 1, 1),
        net("Range", 0.5, 2.0, 0.4),
        net("EyeLike", x, k=1),
        net("EyeLike", x, k=-2, dtype=TensorProto.INT64),
        net("Reshape", net.input(0, 3), [3, 0], allowzero=1),
    )


def test_blocks_and_patches():
    net = OnnxNet(19)
    x = net.input(2, 8, 2, 3)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 2]}
    net.check(
        *(net("DepthToSpace", x, blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
        net("Col2Im", net.input(2, 12, 8), [5, 4], [3, 2], **window),
        *net("Split", net.input(10), num_outputs=4, outputs=4),
    )


def test_a_split_counts_outputs_that_have_no_name():
    net = OnnxNet(13)
    first, _ = net("Split", net.input(6), outputs=2)
    net.graph.node[-1].output[1] = ""
    np.testing.assert_array_equal(dnnlfuse.load(net.proto(first)).run(net.feeds)[0], net.feeds["x0"][:3])


@pytest.mark.parametrize(
    ("op", "settings", "attrs"),
    [
        ("Reshape", [[5, -1]], {}),
        ("Reshape", [[2, 3, 0]], {}),
        ("Squeeze", [[0]], {}),
        ("Unsqueeze", [[1, 1]], {}),
        ("Unsqueeze", [], {}),
        ("Transpose", [], {"perm": [0, 0]}),
        ("Slice", [[0], [1], [0], [0]], {}),
        ("Slice", [[0, 0], [1, 1], [1, -1]], {}),
        ("Expand", [[4, 3]], {}),
        ("Tile", [[2]], {}),
        ("Pad", [[1, 1]], {}),
        ("Pad", [[-3, 0, 0, 0]], {}),
        ("Dropout", [1.5, True], {}),
    ],
)
def test_settings_that_do_not_fit_are_refused(op, settings, attrs):
    net = OnnxNet()
    y = net(op, net.input(2, 3), *settings, name="culprit", **attrs)
    with pytest.raises(dnnlfuse.Error, match="culprit"):
        dnnlfuse.load(net.proto(y)).run(net.feeds)
