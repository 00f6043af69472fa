"""ONNX's operators that pick, place or find elements, against ONNX Runtime."""

import numpy as np
import pytest

import dnnlfuse
from testkit.onnx.nets import OnnxNet


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_gathers(dtype):
    net = OnnxNet()
    x, indices = net.input(3, 4, 5), net.fed(net.rng.integers(-3, 3, (2, 3, 2)).astype(dtype))
    singles = (np.array(index, dtype) for index in (-1, 0, [[2]], []))
    net.check(
        *(net("Gather", x, given, axis=axis) for given in (indices, *singles) for axis in (0, -1)),
        *(net("GatherElements", x, indices, axis=axis) for axis in (0, 1, -1)),
        *(net("GatherND", x, net.rng.integers(-3, 3, (3, 2, 2)), batch_dims=shared) for shared in (0, 1)),
        tolerance=0,
    )


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scatters_combine_repeated_indices(reduction):
    net = OnnxNet(18)
    x, indices = net.input(3, 4), net.fed(net.rng.integers(-3, 3, (2, 6)))
    net.check(
        net("ScatterElements", x, indices, net.input(2, 6), axis=-1, reduction=reduction),
        net("ScatterND", x, [[0], [-1], [2]], net.input(3, 4), reduction=reduction),
    )


def test_the_forms_of_opset_9():
    net = OnnxNet(9)
    x = net.input(3, 4)
    net.check(
        net("Scatter", x, [[2, 0], [1, 3]], net.input(2, 2), axis=1),
        net("OneHot", net.fed(np.array([[0, 3], [9, 1]])), [4], [-1.0, 2.0], axis=1),
        *net("TopK", x, k=2, axis=0, outputs=2),
        net("Compress", x, net.fed(np.array([True, False, True])), axis=1),
    )


def test_ranking_and_marking():
    net = OnnxNet()
    ties = net.fed(net.rng.integers(0, 4, (3, 20)))
    net.check(
        *net("TopK", ties, [3], outputs=2),
        *net("TopK", ties, net.fed(np.array([2])), axis=0, largest=0, outputs=2),
        net("OneHot", net.fed(np.array([-1, -4, -5, 4, 2])), net.fed(np.array(4)), [0, 7]),
        net("ReverseSequence", ties, [1, 20, 7], time_axis=1, batch_axis=0),
        net("ReverseSequence", net.input(4, 2, 3), net.fed(np.array([4, 2]))),
        tolerance=0,
    )


@pytest.mark.parametrize("kinds", [1, 3])
def test_results_whose_size_depends_on_the_data(kinds):
    net = OnnxNet()
    x = net.fed(net.rng.integers(0, kinds, (12, 2)).astype("f"))
    uniques = [
        net("Unique", x, sorted=ascending, outputs=4, **axis)
        for ascending in (0, 1)
        for axis in ({}, {"axis": 0}, {"axis": -1})
    ]
    flags = net.fed(net.rng.integers(0, kinds, 9).astype(bool))
    net.check(net("NonZero", x), net("Compress", x, flags), *np.ravel(uniques).tolist(), tolerance=0)


@pytest.mark.parametrize("backend", ["ONEDNN", "REFERENCE"])
@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("op", "indices", "rest"),
    [
        ("Gather", 2, []),
        ("Gather", -3, []),
        ("Gather", [0, 2**40], []),
        ("GatherElements", [[0, 2]], []),
        ("GatherND", [[0, -4]], []),
        ("ScatterElements", [[2]], [[[1.0]]]),
        ("ScatterND", [[0, 3]], [[1.0]]),
        ("TopK", [4], []),
        ("TopK", [-1], []),
        ("ReverseSequence", [1, 3, 1], []),
        ("ReverseSequence", [1, -1, 1], []),
        ("Compress", [False] * 6 + [True], []),
    ],
)
def test_an_index_out_of_range_is_an_error(op, indices, rest, fed, backend):
    net = OnnxNet()
    y = net(op, net.input(2, 3), net.fed(np.array(indices)) if fed else indices, *rest, name="culprit")
    with pytest.raises(dnnlfuse.InputError, match="culprit"):
        dnnlfuse.load(net.proto(y), backend=backend).run(net.feeds)


@pytest.mark.parametrize(("mode", "start", "places"), [("linear", 2, [2, 3]), ("circular", 7, [3, 0])])
def test_writing_into_a_cache(mode, start, places):
    net = OnnxNet(24)
    cache, updates, starts = net.input(2, 4, 3), net.input(2, 2, 3), net.fed(np.array([0, start]))
    model = dnnlfuse.load(net.proto(net("TensorScatter", cache, updates, starts, mode=mode)))
    expected = net.feeds[cache].copy()
    expected[0, :2], expected[1, places] = net.feeds[updates]
    np.testing.assert_array_equal(model(**net.feeds), expected)
    for outside in (-1, 3) if mode == "linear" else ():
        with pytest.raises(dnnlfuse.InputError, match=f"start {outside} is not from 0 to 2"):
            model.run(net.feeds | {starts: [0, outside]})
