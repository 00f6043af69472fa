import numpy as np
import pytest

from dnnlfuse import sym
from testkit.checks import compute_steps
from testkit.mxnet.operator_cases import assert_refused, case, check_against, check_exactly, over
from testkit.mxnet.operators import assert_gives, normal
from testkit.mxnet.oracle import run_unfused


@over(
    case("_zeros", shape=(2, 3)),
    case("_ones", shape=4, dtype="int32"),
    case("_full", shape=(2, 2), value=-2.5, dtype="float16"),
    case("_npi_zeros", shape=(2,), dtype="int64"),
    case("_npi_full", shape=(2,), value=3),
    case("_arange", start=5),
    case("_arange", start=1, stop=4, step=0.3, tolerance=1e-6),
    case("_arange", start=7, stop=-1, step=-3, repeat=2, dtype="int32"),
    case("_arange", start=0.5, stop=6, step=1.5, dtype="int64"),
    case("_npi_arange", start=2, stop=5, dtype="uint8"),
    *(case("_linspace", start=-1, stop=2, num=7, endpoint=end, tolerance=1e-6) for end in (True, False)),
    case("_npi_linspace", start=3, stop=4, num=1),
    case("_npi_logspace", start=0, stop=3, num=4, base=2, tolerance=1e-6),
    case("_eye", N=3, M=0),
    case("_eye", N=3, M=5, k=1, dtype="int32"),
    case("_npi_eye", N=4, M=2, k=-1),
    case("_npi_identity", shape=(3, 3)),
    case("zeros_like", np.float32([np.inf, np.nan])),
    case("ones_like", np.int32([[3, 4]])),
    case("_npi_full_like", (2, 3), fill_value=4, dtype="int32"),
    case("_contrib_arange_like", (2, 3)),
    case("_contrib_arange_like", (2, 5), axis=-1, start=2, step=0.5),
    case("_npx_arange_like", np.int32([[1, 2, 3]]), axis=1, start=1),
    case("_contrib_arange_like", (2, 5), axis=1, repeat=2),
    case("_contrib_index_array", (2, 3, 2)),
    case("_contrib_index_array", (2, 3, 2), axes=(-1, 1)),
    case("shape_array", (2, 3, 4)),
    case("size_array", (2, 3, 4)),
)
def test_matches_mxnet_and_is_a_constant(op, arrays, attrs):
    model = check_exactly(op, arrays, attrs)
    assert not compute_steps(model, dict(zip(model.input_names, arrays, strict=True)))


def test_forms_of_mxnet_2():
    check_against(np.tri(2, 4, 1, np.float32), "_npi_tri", N=2, M=4, k=1)
    typed = {"double_value": 0, "int_value": -(2**40), "uint_value": 0, "value_type": 0}
    check_against(np.full(2, -(2**40)), "_npi_full", shape=(2,), dtype="int64", **typed)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_state_with_an_open_batch_size(batch):
    data, state = sym.Variable("data"), sym._zeros(shape=(0, 4))
    symbol = sym.tanh(sym.FullyConnected(state, num_hidden=4, name="h2h") + data) + sym.sigmoid(data) * state
    symbol = sym.Group([symbol, sym.concat(data, state)])
    params, feeds = {"h2h_weight": normal(4, 4), "h2h_bias": normal(4)}, {"data": normal(batch, 4)}
    assert_gives(symbol, params, feeds, run_unfused(symbol.tojson(), params, feeds))


@over(
    case("_zeros", because="does not state its shape"),
    case("_arange", start=0, infer_range=True, because="infer_range"),
    case("_arange", start=0, stop=3, step=0, because="step is 0"),
    case("_arange", start=3, repeat=0, because="repeat"),
    case("_linspace", start=0, stop=1, num=-2, because="-2 elements"),
)
def test_refuses(op, arrays, attrs):
    assert_refused(op, arrays, attrs)
