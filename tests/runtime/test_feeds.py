"""Feeds as people pass them."""

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from testkit.checks import assert_close
from testkit.mxnet.shim import import_mxnet

FORMS = {
    **{code: lambda x, code=code: x.astype(code) for code in ("f8", "f2", "i8", "u1", ">f4", ">i2")},
    "list": np.ndarray.tolist,
    "list of arrays": list,
    "fortran": np.asfortranarray,
    "strided": lambda x: x.repeat(2, axis=3)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "memoryview": memoryview,
    "mxnet": lambda x: import_mxnet().nd.array(x),
}


@pytest.fixture(params=["ONEDNN", "REFERENCE"])
def model(net, request):
    return net.load(net.fc(sym.relu(net.conv(net.input(2, 3, 4, 5), 3, 8)), 160, 6), backend=request.param)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_answer(net, model, form):
    x = net.rng.integers(0, 256, (2, 3, 4, 5)).astype(np.float32)
    found = model(FORMS[form](x))
    assert found.dtype == np.float32
    assert_close([found], [model(x)], 0)


def test_an_empty_batch(model):
    assert model(np.zeros((0, 3, 4, 5))).shape == (0, 6)


@pytest.mark.parametrize(
    ("feed", "cause"),
    [
        (None, "holds object"),
        (np.zeros(2, complex), "holds complex"),
        ([[1], [1, 2]], "is not an array|holds object"),
        (np.ma.masked_equal([1, 2], 2), "has masked"),
    ],
)
def test_what_is_not_numbers_is_refused(model, feed, cause):
    with pytest.raises(dnnlfuse.InputError, match=f"input 'data' ({cause})"):
        model(feed)


@pytest.mark.parametrize("value", [1.5, 256, -1, np.nan])
def test_an_integer_input_never_rounds_or_wraps(value):
    model = dnnlfuse.load(sym.identity(sym.Variable("pixels", np.uint8)))
    assert model([255.0]).tolist() == [255]
    with pytest.raises(dnnlfuse.InputError, match="'pixels' is uint8, which cannot hold"):
        model([value])
