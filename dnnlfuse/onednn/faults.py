"""The table of oneDNN's faults: what some release computes wrongly, crashes on or leaks.

Every primitive is checked against it as it is chosen. The selectors ask too, so that they can choose another
form and give the reason. `python -m fuzz.faults` runs the reproducers.
"""

from __future__ import annotations

import functools
import math

from dnnlfuse.onednn.fault import Fault, Remedy, Reproducer, convolution
from dnnlfuse.onednn.platform import Isa, Platform
from dnnlfuse.onednn.problem import Problem, Sliding, TensorSpec

FAULTS = (
    Fault(
        "wide-padding",
        "oneDNN needs too much memory for more than 8192 pixels of padding",
        "convolution pooling",
        lambda p: p.sliding.widest_pad > 8192,
        Reproducer(convolution("f32", (2, 6, 4), (1, 6, 1), stride=2, pad=2**20), Isa.AVX512_CORE),
    ),
    Fault(
        "int8-3d",
        "oneDNN's 3-D int8 convolutions are unreliable",
        "convolution",
        lambda p: len(p.sliding.kernel) > 2,
        Reproducer(convolution("u8", (1, 8, 4, 4, 4), (8, 1, 2, 2, 2), zero_point=True), Isa.AVX512_CORE),
        precision="int8",
    ),
    Fault(
        "int8-padding-as-wide-as-kernel",
        "oneDNN's int8 convolutions are unreliable with padding as wide as the kernel",
        "convolution",
        lambda p: p.sliding.pads_as_wide_as_kernel,
        Reproducer(
            convolution("u8", (1, 1, 4, 4), (8, 1, 2, 2), pad=3, zero_point=True),
            Isa.AVX512_CORE_VNNI,
            (3, 13),
        ),
        precision="int8",
    ),
    Fault(  # As with wide padding, the window is left with nothing but padding.
        "window-skips-image",
        "in int8 and bf16, oneDNN is unreliable where a dilated window steps over the whole image",
        "convolution",
        lambda p: p.precision != "f32" and p.window_skips_image,
        Reproducer(
            Problem(
                "convolution",
                TensorSpec((3, 3, 1, 1), "u8"),
                TensorSpec((3, 3, 1, 1)),
                TensorSpec((3, 3, 3, 2), "s8"),
                Sliding((3, 2), strides=(3, 2), dilations=(1, 2), pads_before=(1, 1), pads_after=(1, 1)),
                has_zero_point=True,
            ),
            Isa.AVX512_CORE_AMX,
            (3, 13),
        ),
    ),
    Fault(  # With as many taps as a block has channels, the correction for a zero point is wrong.
        "int8-depthwise-taps",
        "oneDNN's int8 depthwise convolution is unreliable with 8 or 16 taps",
        "convolution",
        lambda p: p.is_depthwise and p.sliding.taps in (8, 16),
        Reproducer(convolution("u8", (1, 48, 12, 12), (48, 1, 2, 4), pad=1, zero_point=True)),
        precision="int8",
        fixed_in=(3, 11),
    ),
    Fault(  # It copies 16 channels at a time, even past the end of a thread's own memory.
        "int8-strided-pointwise",
        "oneDNN's strided int8 1 x 1 convolution for AVX2 needs a multiple of 16 channels",
        "convolution",
        lambda p: (
            p.sliding.taps == 1
            and max(p.sliding.strides) > 1
            and p.group_channels % 16 > 0
            and not p.is_depthwise
        ),
        Reproducer(convolution("u8", (16, 40, 64, 64), (64, 40, 1, 1), stride=2), threads=2, runs=200),
        precision="int8",
        cpus=lambda cpu: not cpu.has_avx512,
    ),
    Fault(
        "int8-pointwise-on-small-map",
        "oneDNN's int8 1 x 1 convolution is unreliable on so small a map without VNNI",
        "convolution",
        lambda p: p.sliding.taps == 1 and 1 < p.pixels < 8,
        Reproducer(convolution("u8", (1, 32, 1, 5), (80, 32, 1, 1)), Isa.AVX512_CORE),
        precision="int8",
        cpus=lambda cpu: cpu.has_avx512 and not cpu.has_vnni,
    ),
    Fault(
        "int8-depthwise-post-op-tail",
        "oneDNN's int8 depthwise kernel for AVX2 misreads a post-op's last channels",
        "convolution",
        lambda p: p.is_depthwise and p.has_post_op_operand and p.result.shape[1] % 8 > 1,
        Reproducer(convolution("u8", (2, 13, 6, 6), (13, 1, 3, 3))._replace(post_ops=("binary",))),
        precision="int8",
        cpus=lambda cpu: not cpu.has_avx512,
        fixed_in=(3, 5),
    ),
    Fault(  # Only the direct kernels are known to pair channels as `graph.weight_scales` expects.
        "int8-gemm-saturates",
        "without VNNI, oneDNN's int8 GEMM adds products in 16 bits",
        "convolution inner_product",
        lambda _: True,
        Reproducer(
            convolution("u8", (1, 8, 8, 8), (8, 1, 3, 3)),
            Isa.AVX512_CORE,
            source_values=(255, 255),
            weight_values=(127, 127),
        ),
        precision="int8",
        kernel="(^|:)gemm",
        cpus=lambda cpu: not cpu.has_vnni,
    ),
    Fault(
        "int8-signed-source",
        "oneDNN's int8 layers are inexact or wrong on signed input",
        "convolution inner_product",
        lambda p: p.source.data_type == "s8",
        Reproducer(convolution("s8", (1, 16, 8, 8), (16, 16, 3, 3)), source_values=(-128, 127)),
    ),
    Fault(
        "int8-zero-point-in-groups",
        "oneDNN's int8 kernel gets the correction for a zero point wrong in groups",
        "convolution",
        lambda p: p.has_zero_point and p.is_grouped,
        Reproducer(
            convolution("u8", (1, 6, 7, 6), (96, 3, 3, 3), pad=1, zero_point=True),
            Isa.AVX512_CORE_VNNI,
            (3, 13),
        ),
        kernel="^brg_conv_fwd:",
        remedy=Remedy.NEXT_KERNEL,
    ),
    Fault(
        "amx-three-tiles",
        "oneDNN's 1 x 1 kernel for AMX writes a fourth tile beyond an image of three",
        "convolution",
        lambda p: p.pixels in range(27, 49, 3),
        Reproducer(convolution("u8", (1, 64, 1, 36), (12, 64, 1, 1), zero_point=True), Isa.AVX512_CORE_AMX),
        kernel="^jit_1x1:.*amx$",
        remedy=Remedy.NEXT_KERNEL,
    ),
    Fault(
        "amx-padded-rows",
        "oneDNN's older kernel for AMX misplaces the corrections for a zero point in padded rows",
        "convolution",
        lambda p: p.has_zero_point and p.sliding.padded_rows > 1,
        Reproducer(
            convolution("u8", (1, 64, 13, 14), (8, 64, 9, 9), pad=4, zero_point=True), Isa.AVX512_CORE_AMX
        ),
        kernel="^jit:.*amx$",
        remedy=Remedy.NEXT_KERNEL,
    ),
    Fault(
        "amx-folded-stride",
        "oneDNN's kernel for AMX folds a stride into the channels, but not into their padded weights",
        "convolution",
        lambda p: math.gcd(p.sliding.kernel[-1], p.sliding.strides[-1]) > 1 and p.group_channels % 64 > 0,
        Reproducer(convolution("u8", (1, 96, 16, 24), (16, 96, 2, 2), stride=2), Isa.AVX512_CORE_AMX),
        kernel="^brgconv:.*amx$",
        remedy=Remedy.NEXT_KERNEL,
    ),
    Fault(
        "bf16-3d",
        "oneDNN's 3-D bf16 convolutions are unreliable",
        "convolution",
        lambda p: len(p.sliding.kernel) > 2,
        Reproducer(
            convolution("bf16", (1, 1, 1, 5, 5), (8, 1, 3, 3, 3), pad=1), Isa.AVX512_CORE_BF16, (3, 13)
        ),
        precision="bf16",
    ),
    Fault(
        "bf16-padding-as-wide-as-kernel",
        "oneDNN's bf16 convolutions are unreliable with padding as wide as the kernel",
        "convolution",
        lambda p: p.sliding.pads_as_wide_as_kernel,
        Reproducer(convolution("bf16", (1, 1, 5, 9), (3, 1, 3, 3), pad=3), Isa.AVX512_CORE_BF16, (3, 13)),
        precision="bf16",
    ),
    Fault(
        "bf16-older-pointwise",
        "oneDNN's older bf16 1 x 1 kernel loads an odd last channel over its weights",
        "convolution",
        lambda _: True,
        Reproducer(convolution("bf16", (1, 17, 1, 30), (3, 17, 1, 1)), Isa.AVX512_CORE_BF16),
        kernel="^jit_bf16_1x1:",
        remedy=Remedy.NEXT_KERNEL,
    ),
    Fault(
        "strided-deconvolution",
        "oneDNN's strided transposed convolution is wrong for wide layers",
        "deconvolution",
        lambda _: True,
        Reproducer(
            Problem(
                "deconvolution",
                TensorSpec((1, 512, 3, 9)),
                TensorSpec((1, 256, 6, 18)),
                TensorSpec((256, 512, 4, 4)),
                Sliding.uniform((4, 4), stride=2, pad=1),
                post_ops=("eltwise",),
            ),
            threads=2,
        ),
        kernel="strided",
        fixed_in=(3, 13),
    ),
    Fault(
        "matmul-deep-transposed",
        "oneDNN mixes up a batch when threads share the sums of a deep, transposed left side",
        "matmul",
        lambda p: p.source.shape[-1] >= 2048 and p.source.strides is not None and p.source.strides[-1] > 1,
        Reproducer(
            Problem(
                "matmul",
                TensorSpec((2, 16, 2048), strides=(32768, 1, 16)),
                TensorSpec((2, 16, 8), strides=(128, 8, 1)),
                TensorSpec((2, 2048, 8), strides=(16384, 8, 1)),
            ),
            Isa.AVX512_CORE,
            threads=8,
        ),
    ),
    Fault(
        "matmul-unit-batch-axis",
        "oneDNN guesses the order of axes from their strides, and misreads a batch axis of size 1",
        "matmul",
        lambda p: p.source.strides is not None and 1 in p.result.shape[:-2],
        Reproducer(
            Problem(
                "matmul",
                TensorSpec((1, 2, 33, 2), strides=(132, 66, 2, 1)),
                TensorSpec((1, 2, 33, 2), strides=(132, 66, 2, 1)),
                TensorSpec((1, 2, 2, 2), strides=(2, 2, 1, 4)),
            ),
            release=(3, 13),
        ),
    ),
    Fault(
        "reorder-drops-zero-point",
        "oneDNN can drop a zero point as it changes a layout",
        "reorder",
        lambda p: p.has_zero_point and not p.source.lies_like(p.result),
        Reproducer(
            Problem(
                "reorder",
                TensorSpec((1, 64, 15, 9), "u8", (8640, 1, 576, 64)),
                TensorSpec((1, 64, 15, 9), "f32", (8640, 135, 9, 1)),
                has_zero_point=True,
            )
        ),
        fixed_in=(3, 3),
    ),
    Fault(  # The later ones collide with other kinds of argument.
        "concat-of-many",
        "oneDNN cannot concatenate more than 512 parts",
        "concat",
        lambda p: p.sources > 512,
        Reproducer(Problem("concat", TensorSpec((2, 1)), TensorSpec((2, 4000)), sources=4000)),
    ),
    Fault(
        "extremes-of-infinities",
        "oneDNN's max and min are wrong for a line of infinities",
        "reduction",
        lambda p: p.algorithm in ("reduction_max", "reduction_min"),
        Reproducer(
            Problem("reduction", TensorSpec((2, 32)), TensorSpec((2, 1)), algorithm="reduction_max"),
            source_values=(-math.inf, -math.inf),
        ),
    ),
    Fault(
        "gelu-negative-tail",
        "in the negative tail, oneDNN's GELU for AVX-512 has four times the error of that for AVX2",
        "eltwise",
        lambda p: p.algorithm == "eltwise_gelu_erf",
        Reproducer(
            Problem("eltwise", TensorSpec((601,)), TensorSpec((601,)), algorithm="eltwise_gelu_erf"),
            Isa.AVX512_CORE,
            source_values=(-6, -4),
            tolerance=1.5e-3,
        ),
        kernel="^(?!.*avx2)",
        cpus=lambda cpu: cpu.has_avx512,
        remedy=Remedy.NEXT_KERNEL,
    ),
    Fault(  # 3.13 still misreads an operand that varies along the width alone.
        "binary-post-op-operand",
        "only a layer carries a post-op with an operand; oneDNN's binary kernel misreads it",
        "binary",
        lambda p: p.has_post_op_operand,
        Reproducer(
            Problem(
                "binary",
                TensorSpec((2, 8, 1, 1), strides=(8, 1, 1, 1)),
                TensorSpec((2, 8, 1, 1), strides=(8, 1, 1, 1)),
                TensorSpec((1, 1, 1, 1)),
                post_ops=("binary",),
            ),
            post_op_operand=(1, 8, 1, 1),
        ),
    ),
    Fault(
        "unusual-order-of-axes",
        "oneDNN's binary and prelu kernels misread a tensor whose axes lie in an unusual order",
        "binary prelu",
        lambda p: not p.source.has_standard_order,
        Reproducer(
            Problem(
                "binary",
                TensorSpec((2, 8, 5, 3), strides=(15, 30, 3, 1)),
                TensorSpec((2, 8, 5, 3), strides=(15, 30, 3, 1)),
                TensorSpec((1, 8, 1, 1)),
            ),
            Isa.AVX512_CORE,
        ),
    ),
    Fault(  # A recurrent layer that is built from GEMMs calls itself `ref`.
        "gemm-stack-on-heap",
        "a deep GEMM points the stack at the heap, where a signal's handler then overwrites other data",
        "convolution deconvolution inner_product matmul rnn",
        lambda _: True,
        Reproducer(
            Problem("matmul", TensorSpec((2, 5, 3000)), TensorSpec((2, 5, 40)), TensorSpec((2, 3000, 40))),
            runs=300,
        ),
        kernel="(?<!br)gemm|^ref",
        fixed_in=(3, 12),
        remedy=Remedy.MASK_SIGNALS,
    ),
    Fault(
        "brgconv-leak",
        "oneDNN keeps the code of every brgconv kernel until the process ends",
        "convolution deconvolution",
        lambda _: True,
        Reproducer(convolution("f32", (1, 64, 8, 8), (64, 64, 1, 1))._replace(post_ops=("eltwise",))),
        kernel="brgconv",
        fixed_in=(3, 11),
        remedy=Remedy.LIMIT_COMPILATIONS,
    ),
)


def fault_in(problem: Problem, platform: Platform) -> Fault | None:
    """One that rules out the problem, whichever kernel would run it."""
    return next(iter(faults_in(problem, platform, kernel=None)), None)


def faults_in(problem: Problem, platform: Platform, kernel: str | None) -> list[Fault]:
    return [fault for fault in _present(problem.operation, platform) if fault.affects(problem, kernel)]


@functools.cache
def _present(operation: str, platform: Platform) -> list[Fault]:
    return [
        fault for fault in FAULTS if operation in fault.operations.split() and fault.is_present_on(platform)
    ]
