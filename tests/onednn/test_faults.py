"""The table of oneDNN's faults. No one CPU has all of those kernels, so some rows are tested by name."""

import itertools
import re
from dataclasses import replace

import pytest

from dnnlfuse.onednn import faults
from dnnlfuse.onednn.fault import Remedy
from dnnlfuse.onednn.faults import FAULTS, fault_in, faults_in
from dnnlfuse.onednn.platform import ANY_PLATFORM, Isa, Platform, loaded_platform
from dnnlfuse.onednn.problem import Problem, Sliding, TensorSpec
from testkit.checks import assert_matches_reference, compute_steps, refusals
from testkit.kernels.reproducers import HARMLESS, outcome

AMX = "avx512_core_amx"
ROWS = {fault.name: fault for fault in FAULTS}


def each_row(keep=lambda fault: True):
    return pytest.mark.parametrize("fault", list(filter(keep, FAULTS)), ids=lambda fault: fault.name)


@pytest.fixture
def add_row(monkeypatch):
    def add(**fields):
        row = replace(FAULTS[0], **{"operations": "convolution", "configuration": lambda _: True, **fields})
        monkeypatch.setattr(faults, "FAULTS", (*FAULTS, row))
        faults._present.cache_clear()

    yield add
    faults._present.cache_clear()


def test_rows_have_names_of_their_own():
    assert len(ROWS) == len(FAULTS)


@each_row()
def test_a_row_covers_its_reproducer(fault):
    problem, platform = fault.reproducer.problem, Platform(fault.reproducer.isa, fault.reproducer.release)
    assert problem.operation in fault.operations.split()
    assert fault.is_present_on(platform)
    assert replace(fault, kernel=None).affects(problem, kernel=None)


@each_row()
def test_with_the_table_a_reproducer_does_no_harm(fault):
    """On a release that has shed the row, this shows that it was right to."""
    if not loaded_platform().has(fault.reproducer.isa):
        pytest.skip(f"needs {fault.reproducer.isa.name}")
    assert outcome(fault, lifted=False) in HARMLESS


# Any CPU can be held to AVX2. A fault that depends on timing, or on how threads divide the work, may stay
# away on some, so only `fuzz.faults` runs it.
@each_row(
    lambda fault: fault.reproducer.isa is Isa.AVX2 and fault.reproducer.runs == fault.reproducer.threads == 1
)
def test_without_the_table_a_reproducer_shows_its_fault(fault):
    if loaded_platform().version[:2] != fault.reproducer.release or not loaded_platform().has(Isa.AVX2):
        pytest.skip(f"needs AVX2 and oneDNN {fault.reproducer.release}")
    assert outcome(fault, lifted=True) not in HARMLESS


@each_row(lambda fault: fault.fixed_in and not fault.kernel)
def test_a_newer_release_sheds_a_row(fault):
    problem, (major, minor) = fault.reproducer.problem, fault.fixed_in
    assert fault_in(problem, Platform(fault.reproducer.isa, (major, minor - 1, 9))) is fault
    assert fault_in(problem, Platform(fault.reproducer.isa, (major, minor, 0))) is None
    assert fault_in(problem, Platform(fault.reproducer.isa, version=None)) is fault


def test_one_new_row_reaches_the_plan_and_its_explanation(net, add_row):
    y = net.conv(net.input(1, 8, 5, 5), 8, 8, kernel=(1, 5), name="conv")
    assert [step["engine"] for step in compute_steps(net.load(y), net.feeds)] == ["onednn"]
    add_row(reason="five taps are unlucky", configuration=lambda problem: problem.sliding.taps == 5)
    model = net.load(y)
    assert [step["engine"] for step in compute_steps(model, net.feeds)] == ["numpy"]
    assert refusals(model, net.feeds) == {"conv": "five taps are unlucky, so it runs in NumPy"}
    assert_matches_reference(model, net.feeds)


def faulty(kernel, weights=(32, 64, 3, 3), image=(7, 7), stride=1, pad=1, zero_point=False):
    """Whether oneDNN's next kernel is taken instead."""
    sliding, result = Sliding.uniform(weights[-2:], stride, pad), TensorSpec((1, 32, *image))
    problem = Problem(
        "convolution",
        result=result,
        weights=TensorSpec(weights, "s8"),
        sliding=sliding,
        has_zero_point=zero_point,
    )
    return Remedy.NEXT_KERNEL in [fault.remedy for fault in faults_in(problem, ANY_PLATFORM, kernel)]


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


def test_a_window_skips_the_image_only_if_its_taps_lie_on_both_sides_and_none_inside():
    for size, taps, stride, dilation, pad in itertools.product(*[range(1, 5)] * 4, range(7)):
        starts = range(-pad, size + pad - (taps - 1) * dilation, stride)
        windows = [range(start, start + taps * dilation, dilation) for start in starts]
        around = [window for window in windows if window[0] < 0 and window[-1] >= size]
        sliding = Sliding((taps,), (stride,), (dilation,), (pad,), (pad,))
        problem = Problem("convolution", TensorSpec((1, 1, size)), TensorSpec((1, 1, len(starts))))
        skips = any(set(window).isdisjoint(range(size)) for window in around)
        assert problem._replace(sliding=sliding).window_skips_image == skips


def test_a_zero_point_in_groups():
    assert faulty("brg_conv_fwd:avx2_vnni", weights=(2, 16, 32, 3, 3), zero_point=True)
    assert not faulty("brg_conv_fwd:avx2_vnni", weights=(2, 16, 32, 3, 3))
    assert not faulty("brg_conv_fwd:avx2_vnni", zero_point=True)


@pytest.mark.parametrize("kernel", [(1, 1), (3, 3)])
def test_another_kernel_stands_in_for_a_faulty_one(net, add_row, kernel):
    y = net.conv(net.input(1, 16, 5, 5), 16, 16, kernel)
    [usual] = compute_steps(net.load(y, backend="NONE"), net.feeds)
    add_row(kernel=f"^{re.escape(usual['impl'])}$", remedy=Remedy.NEXT_KERNEL)
    model = net.load(y, backend="NONE")
    assert usual["impl"] not in [step["impl"] for step in compute_steps(model, net.feeds)]
    assert_matches_reference(model, net.feeds)
