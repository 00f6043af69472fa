"""oneDNN's C declarations, which are the same in every 3.x release."""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import Any, Final

MAX_RANK: Final = 12

CPU_ENGINE: Final = 1
IN_ORDER_STREAM: Final = 1
INFERENCE: Final = 96
USER_SCRATCHPAD: Final = 1

DATA_TYPES: Final = {"bf16": 2, "f32": 3, "s32": 4, "s8": 5, "u8": 6}
TAG_ANY: Final = 1
# (rank, block) to the tag that keeps `block` channels innermost, as nChw8c does.
CHANNEL_BLOCK_TAGS: Final = {(4, 8): 102, (4, 16): 78}

ALGORITHMS: Final = {
    "convolution_direct": 0x1,
    "deconvolution_direct": 0xA,
    "eltwise_relu": 0x20,
    "eltwise_tanh": 0x21,
    "eltwise_elu": 0x22,
    "eltwise_square": 0x23,
    "eltwise_abs": 0x24,
    "eltwise_sqrt": 0x25,
    "eltwise_linear": 0x26,
    "eltwise_soft_relu": 0x27,
    "eltwise_hardsigmoid": 0x28,
    "eltwise_logistic": 0x29,
    "eltwise_exp": 0x2A,
    "eltwise_gelu_tanh": 0x2B,
    "eltwise_swish": 0x2C,
    "eltwise_log": 0x2D,
    "eltwise_clip": 0x2E,
    "eltwise_pow": 0x30,
    "eltwise_gelu_erf": 0x31,
    "eltwise_round": 0x32,
    "eltwise_mish": 0x33,
    "eltwise_hardswish": 0x34,
    "pooling_max": 0x1FF,
    "pooling_avg_include_padding": 0x2FF,
    "pooling_avg_exclude_padding": 0x3FF,
    "lrn_across_channels": 0xAFF,
    "binary_add": 0x1FFF0,
    "binary_mul": 0x1FFF1,
    "binary_max": 0x1FFF2,
    "binary_min": 0x1FFF3,
    "binary_div": 0x1FFF4,
    "binary_sub": 0x1FFF5,
    "resampling_nearest": 0x2FFF0,
    "resampling_linear": 0x2FFF1,
    "reduction_max": 0x2FFF2,
    "reduction_min": 0x2FFF3,
    "reduction_sum": 0x2FFF4,
    "reduction_mean": 0x2FFF6,
    "softmax_accurate": 0x30000,
    "softmax_log": 0x30001,
}


RNN_DIRECTIONS: Final = {"forward": 1, "reverse": 2, "bidirectional": 3}
CPU_RUNTIMES: Final = {0: "none", 1: "sequential", 2: "OpenMP", 4: "TBB", 8: "threadpool", 512: "SYCL"}


class Status(IntEnum):
    SUCCESS = 0
    OUT_OF_MEMORY = 1
    INVALID_ARGUMENTS = 2
    UNIMPLEMENTED = 3
    NO_MORE_IMPLEMENTATIONS = 4


class Query(IntEnum):
    IMPLEMENTATION = 8
    ARGUMENT = 255


class Normalization(IntEnum):
    GLOBAL_STATISTICS = 1
    SCALE = 2
    SHIFT = 4
    FUSE_RELU = 8


class Arg(IntEnum):
    """Execution arguments. The last four are added to another argument or to an index."""

    SRC = 1
    SRC_1 = 2
    SRC_2 = 3
    DST = 17
    DST_1 = 18
    DST_2 = 19
    WEIGHTS = 33
    WEIGHTS_1 = 34
    BIAS = 41
    MEAN = 49
    VARIANCE = 50
    SCALE = 51
    SHIFT = 52
    SCRATCHPAD = 80
    MULTIPLE_SRC = 1024
    SCALES = 4096
    ZERO_POINTS = 8192
    POST_OP = 32768


def post_op_argument(index: int, operand: Arg) -> int:
    return Arg.POST_OP * (index + 1) + operand


class Argument(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("memory", ctypes.c_void_p))


class Version(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_int),
        ("minor", ctypes.c_int),
        ("patch", ctypes.c_int),
        ("hash", ctypes.c_char_p),
        ("cpu_runtime", ctypes.c_uint),
    )


Dims = ctypes.c_int64 * MAX_RANK

_P, _I, _F = ctypes.c_void_p, ctypes.c_int, ctypes.c_float

# Functions that return a status, without their `dnnl_` prefix.
CHECKED: Final[dict[str, tuple[Any, ...]]] = {
    "engine_create": (_P, _I, ctypes.c_size_t),
    "engine_destroy": (_P,),
    "stream_create": (_P, _P, _I),
    "stream_destroy": (_P,),
    "memory_desc_create_with_strides": (_P, _I, _P, _I, _P),
    "memory_desc_create_with_tag": (_P, _I, _P, _I, _I),
    "memory_desc_clone": (_P, _P),
    "memory_desc_destroy": (_P,),
    "memory_create": (_P, _P, _P, _P),
    "memory_set_data_handle": (_P, _P),
    "get_primitive_cache_capacity": (_P,),
    "set_primitive_cache_capacity": (ctypes.c_int,),
    "memory_destroy": (_P,),
    "post_ops_create": (_P,),
    "post_ops_append_eltwise": (_P, _I, _F, _F),
    "post_ops_append_sum": (_P, _F, _I, _I),
    "post_ops_append_binary": (_P, _I, _P),
    "post_ops_append_prelu": (_P, _I),
    "post_ops_destroy": (_P,),
    "primitive_attr_create": (_P,),
    "primitive_attr_set_scratchpad_mode": (_P, _I),
    "primitive_attr_set_scales_mask": (_P, _I, _I),
    "primitive_attr_set_zero_points_mask": (_P, _I, _I),
    "primitive_attr_set_post_ops": (_P, _P),
    "primitive_attr_destroy": (_P,),
    "primitive_desc_query": (_P, _I, _I, _P),
    "primitive_desc_clone": (_P, _P),
    "primitive_desc_next_impl": (_P,),
    "primitive_desc_destroy": (_P,),
    "primitive_create": (_P, _P),
    "primitive_execute": (_P, _P, _I, _P),
    "primitive_destroy": (_P,),
    "reorder_primitive_desc_create": (_P,) * 6,
    "concat_primitive_desc_create": (_P, _P, _P, _I, _I, _P, _P),
    "binary_primitive_desc_create": (_P, _P, _I, _P, _P, _P, _P),
    "matmul_primitive_desc_create": (_P,) * 7,
    "convolution_forward_primitive_desc_create": (_P, _P, _I, _I, *(_P,) * 9),
    "deconvolution_forward_primitive_desc_create": (_P, _P, _I, _I, *(_P,) * 9),
    "layer_normalization_forward_primitive_desc_create": (_P, _P, _I, _P, _P, _P, _F, _I, _P),
    "lrn_forward_primitive_desc_create": (_P, _P, _I, _I, _P, _P, ctypes.c_int64, _F, _F, _F, _P),
    "resampling_forward_primitive_desc_create": (_P, _P, _I, _I, *(_P,) * 4),
    "reduction_primitive_desc_create": (_P, _P, _I, _P, _P, _F, _F, _P),
    "vanilla_rnn_forward_primitive_desc_create": (_P, _P, _I, _I, _I, *(_P,) * 7, _I, _F, _F, _P),
    "lstm_forward_primitive_desc_create": (_P, _P, _I, _I, *(_P,) * 11, _I, _P),
    "gru_forward_primitive_desc_create": (_P, _P, _I, _I, *(_P,) * 7, _I, _P),
    "lbr_gru_forward_primitive_desc_create": (_P, _P, _I, _I, *(_P,) * 7, _I, _P),
    "inner_product_forward_primitive_desc_create": (_P, _P, _I, *(_P,) * 5),
    "eltwise_forward_primitive_desc_create": (_P, _P, _I, _I, _P, _P, _F, _F, _P),
    "prelu_forward_primitive_desc_create": (_P, _P, _I, *(_P,) * 4),
    "softmax_forward_primitive_desc_create": (_P, _P, _I, _I, _P, _P, _I, _P),
    "pooling_forward_primitive_desc_create": (_P, _P, _I, _I, *(_P,) * 8),
    "batch_normalization_forward_primitive_desc_create": (_P, _P, _I, _P, _P, _F, _I, _P),
}

# Functions that return a value: name to (result, arguments).
VERSION: Final = {"dnnl_version": (ctypes.POINTER(Version), ())}
PLAIN: Final[dict[str, tuple[Any, tuple[Any, ...]]]] = {
    "dnnl_get_effective_cpu_isa": (_I, ()),
    "dnnl_memory_desc_equal": (_I, (_P, _P)),
    "dnnl_memory_desc_get_size": (ctypes.c_size_t, (_P,)),
    "dnnl_primitive_desc_query_md": (_P, (_P, _I, _I)),
}
