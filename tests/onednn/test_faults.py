"""Each rule that passes over a wrong oneDNN kernel. No one CPU has all those kernels, so they go by name."""

import pytest

from dnnlfuse.onednn import abi, operations
from dnnlfuse.onednn.attributes import Attributes
from dnnlfuse.onednn.faults import is_faulty
from dnnlfuse.onednn.memory import Descriptor
from dnnlfuse.onednn.problem import Sliding
from testkit.checks import assert_matches_reference, compute_steps

AMX = "avx512_core_amx"


def faulty(kernel, weights=(32, 64, 3, 3), image=(7, 7), stride=1, pad=1, zero_point=False):
    sliding = Sliding((stride, stride), (1, 1), (pad, pad), (pad, pad))
    attributes = Attributes(masks={abi.Arg.ZERO_POINTS + abi.Arg.SRC: 0} if zero_point else {})
    result = Descriptor.tagged((1, 32, *image), "f32")
    return is_faulty(kernel, Descriptor.tagged(weights, "s8"), result, sliding, attributes)


def test_the_bf16_pointwise_kernel():
    assert faulty("jit_bf16_1x1:avx512_core_bf16")
    assert not faulty("jit_bf16:avx512_core_bf16")


def test_an_image_of_three_amx_tiles():
    assert [side for side in range(1, 60) if faulty(f"jit_1x1:{AMX}", image=(1, side))] == [*range(27, 49, 3)]
    assert faulty(f"jit_1x1:{AMX}", image=(6, 6))
    assert not faulty("jit_1x1:avx512_core", image=(6, 6))


def test_a_zero_point_with_several_padded_rows():
    assert faulty(f"jit:{AMX}", pad=2, zero_point=True)
    assert not faulty(f"jit:{AMX}", pad=2)
    assert not faulty(f"jit:{AMX}", pad=2, stride=2, zero_point=True)
    assert not faulty("jit:avx512_core", pad=2, zero_point=True)


def test_a_stride_that_is_folded_into_the_channels():
    assert faulty(f"brgconv:{AMX}", weights=(32, 24, 4, 4), stride=2)
    assert not faulty(f"brgconv:{AMX}", weights=(32, 64, 4, 4), stride=2)
    assert not faulty(f"brgconv:{AMX}", weights=(32, 24, 3, 3), stride=2)
    assert not faulty("brgconv:avx512_core", weights=(32, 24, 4, 4), stride=2)


def test_a_zero_point_in_groups():
    assert faulty("brg_conv_fwd:avx2_vnni", weights=(2, 16, 32, 3, 3), zero_point=True)
    assert not faulty("brg_conv_fwd:avx2_vnni", weights=(2, 16, 32, 3, 3))
    assert not faulty("brg_conv_fwd:avx2_vnni", zero_point=True)


@pytest.mark.parametrize("kernel", [(1, 1), (3, 3)])
def test_another_kernel_stands_in_for_a_faulty_one(net, monkeypatch, kernel):
    y = net.conv(net.input(1, 16, 5, 5), 16, 16, kernel)
    [usual] = compute_steps(net.load(y, backend="NONE"), net.feeds)
    monkeypatch.setattr(operations, "is_faulty", lambda name, *_: name == usual["impl"])
    model = net.load(y, backend="NONE")
    assert usual["impl"] not in [step["impl"] for step in compute_steps(model, net.feeds)]
    assert_matches_reference(model, net.feeds)
