import numpy as np
import pytest

from dnnlfuse import sym
from testkit.checks import compute_steps
from testkit.mxnet.operator_cases import assert_refused, case, check_against, check_exactly, over
from testkit.mxnet.operators import assert_gives, normal
from testkit.mxnet.oracle import run_unfused

IMAGE = (2, 3, 6, 7)


@over(
    case("slice", IMAGE, begin=(1,), end=(2,)),
    case("slice", IMAGE, begin=(None, -2, 1, 0), end=(None, None, -1, 99)),
    case("slice", IMAGE, begin=(None, 2, 5, 1), end=(None, 0, None, 7), step=(-1, -1, -2, 3)),
    case("crop", (4, 5), begin=(0, 1), end=(3, 5), step=(None, 2)),
    *(
        case("slice_axis", IMAGE, axis=axis, begin=begin, end=end)
        for axis, begin, end in [(1, 1, 3), (-1, -3, "None"), (2, 0, -1), (0, 0, 2)]
    ),
    case("slice_like", IMAGE, (1, 2, 3, 4)),
    case("slice_like", IMAGE, (1, 2, 3, 4), axes=(0, -1)),
    case("slice_like", IMAGE, (9, 2), axes=(1,)),
    case("Crop", IMAGE, h_w=(3, 4)),
    case("Crop", IMAGE, h_w=(3, 4), offset=(1, 3)),
    case("Crop", IMAGE, h_w=(3, 4), center_crop=True, offset=(2, 2)),
    case("Crop", IMAGE, (1, 1, 4, 2), offset=(2, 1)),
    case("Crop", IMAGE, (1, 1, 3, 2), center_crop=True),
    case("reverse", IMAGE, axis=1),
    case("flip", IMAGE, axis=(0, 3)),
    case("_npi_flip", IMAGE, axis=(3, 1)),
    *(case("_npi_rot90", (2, 3, 4), k=k, axes=(2, 1)) for k in (1, 2, -1)),
    case("SliceChannel", (2, 6), num_outputs=3, outputs=3),
    case("SliceChannel", (2, 3, 4), num_outputs=4, axis=-1, squeeze_axis=True, outputs=4),
    case("split", (2, 3), num_outputs=2, axis=0, outputs=2),
    case("_split_v2", (2, 6), indices=(0, 1, 4), outputs=3),
    case("_split_v2", (3, 2), indices=(), sections=3, axis=0, squeeze_axis=True, outputs=3),
    case("_npi_split", (2, 6), indices=(), sections=2, axis=-1, outputs=2),
    case("_npi_hsplit", (2, 6), indices=(0, 2), outputs=2),
    case("_npi_dsplit", (2, 3, 4), indices=(), axis=2, sections=2, outputs=2),
    *(case("diag", (3, 5), k=k) for k in (0, 3, -1)),
    case("diag", IMAGE, k=1, axis1=-1, axis2=1),
    case("_np_diagonal", IMAGE, offset=-1, axis1=1, axis2=3),
)
def test_views_match_mxnet_and_compute_nothing(op, arrays, attrs):
    model = check_exactly(op, arrays, attrs)
    assert not compute_steps(model, dict(zip(model.input_names, arrays, strict=True)))


@over(
    *(
        case("Pad", shape, mode=mode, pad_width=(0, 0, 0, 0, *widths))
        for mode in ("constant", "edge", "reflect")
        for shape, widths in [(IMAGE, (1, 2, 3, 0)), ((1, 2, 3, 4, 5), (2, 1, 0, 3, 1, 1))]
    ),
    case("pad", IMAGE, mode="constant", pad_width=(0, 0, 0, 0, 1, 1, 2, 2), constant_value=-1.5),
    *(
        case("_npi_pad", (3, 4), mode=mode, pad_width=((1, 2), (2, 0)))
        for mode in ("edge", "reflect", "symmetric", "maximum", "minimum")
    ),
    case("_npi_pad", (3, 4), pad_width=((1, 2), (2, 0)), constant_value=2),
    *(case("diag", (3,), k=k) for k in (0, 2, -1)),
    case("_np_diagflat", (2, 2), k=1),
    *(case("_npi_tril", shape, k=k) for shape, k in [((2, 3, 4), 0), ((4, 3), -1), ((3,), 1)]),
    case("_np_roll", (3, 4), shift=5),
    case("_np_roll", (3, 4), shift=(-1, 6), axis=(0, -1)),
    case("_np_roll", (3, 4), shift=3, axis=(0, 1)),
    case("_slice_assign", (4, 5), (2, 3), begin=(1, 4), end=(3, None), step=(1, -2)),
    case("_slice_assign_scalar", (4, 5), begin=(1,), end=(3,), scalar=7),
)
def test_copies_match_mxnet(op, arrays, attrs):
    check_exactly(op, arrays, attrs)


@over(
    case("slice_axis", IMAGE, axis=1, begin=1, end=3),
    case("Crop", IMAGE, h_w=(3, 4)),
    case("reverse", IMAGE, axis=0),
    case("SliceChannel", IMAGE, num_outputs=3, squeeze_axis=True),
    case("Pad", IMAGE, mode="edge", pad_width=(0, 0, 0, 0, 1, 1, 1, 1)),
    case("tile", IMAGE, reps=(2, 1)),
    case("repeat", IMAGE, repeats=2, axis=1),
    case("topk", IMAGE, k=1, ret_typ="mask"),
    case("one_hot", IMAGE, depth=2),
    case("_contrib_arange_like", IMAGE),
)
def test_an_empty_batch(op, arrays, attrs):
    model = check_exactly(op, arrays, attrs)
    assert model(arrays[0][:0]).shape == (0, *model(arrays[0]).shape[1:])


def test_forms_of_mxnet_2():
    x = normal(3, 7)
    check_against(np.triu(x, 1), "_npi_triu", x, k=1)
    check_against(x[:, :3], "_npi_array_split", x, indices=(), sections=3)
    check_against(
        np.pad(x, 1, constant_values=2), "_npi_pad", x, pad_width=((1, 1), (1, 1)), constant_values=2
    )


@pytest.mark.parametrize(
    "move",
    [
        lambda x: sym.Crop(x, h_w=(3, 4), offset=(1, 2)),
        lambda x: sym.reverse(x, axis=(1, 3)),
        lambda x: sym.slice(x, begin=(0, 0, 1, 0), end=(2, 16, 6, 6), step=(1, 1, 2, 2)),
        lambda x: sym.SliceChannel(x, num_outputs=2)[1],
        lambda x: sym.SwapAxis(x, dim1=1, dim2=3),
        lambda x: sym.depth_to_space(x, block_size=2),
        lambda x: sym.space_to_depth(x, block_size=2),
        lambda x: sym.repeat(sym.repeat(x, repeats=2, axis=-1), repeats=2, axis=-2),
        lambda x: sym.tile(x, reps=(2, 1, 2)),
        lambda x: sym.broadcast_like(sym.slice_axis(x, axis=2, begin=1, end=2), x),
        lambda x: sym.Pad(x, mode="reflect", pad_width=(0, 0, 0, 0, 1, 2, 2, 1)),
    ],
)
def test_between_onednn_layers(move):
    weight = normal(16, 16, 1, 1)
    moved = move(
        sym.Convolution(sym.Variable("data"), kernel=(1, 1), num_filter=16, no_bias=True, name="conv")
    )
    symbol = sym.Group([sym.Pooling(moved, kernel=(2, 2)), sym.tanh(moved) + moved, sym.concat(moved, moved)])
    params, feeds = {"conv_weight": weight}, {"data": normal(2, 16, 6, 6)}
    assert_gives(symbol, params, feeds, run_unfused(symbol.tojson(), params, feeds))


@over(
    case("slice", (4,), begin=(0, 0), end=(1, 1), because="out of range"),
    case("slice", (4,), begin=(0,), end=(1, 1), because="differ in length"),
    case("slice_axis", (4,), axis=0, begin=1, end=5, because="no part from 1 to 5"),
    case("slice_like", (2, 3), (2, 4), because="no room for 4"),
    case("Crop", IMAGE, h_w=(4, 4), offset=(3, 0), because="no room for 4"),
    case("Crop", IMAGE, because="positive h_w"),
    case("SliceChannel", (2, 5), num_outputs=2, because="equal parts"),
    case("SliceChannel", (2, 4), num_outputs=2, squeeze_axis=True, because="size is not 1"),
    case("SliceChannel", (2, 4), num_outputs=2**40, because="parts, expected"),
    case("_split_v2", (2, 4), indices=(0, 5), because="do not make up"),
    case("Pad", IMAGE, mode="edge", pad_width=(1, 1), because="each of 4 axes"),
    case("_npi_pad", (3,), mode="reflect", reflect_type="odd", pad_width=((1, 1),), because="odd"),
)
def test_refuses(op, arrays, attrs):
    assert_refused(op, arrays, attrs)
