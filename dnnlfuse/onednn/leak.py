"""Bounding the leak of kernels whose code oneDNN never frees: see `faults`.

Equal code is kept once, but code with an eltwise post-op is never equal. So a process may compile only so
many of these kernels. After that it uses oneDNN's older ones, which carry the same post-ops.
"""

from __future__ import annotations

import ctypes

from dnnlfuse.onednn.library import library
from dnnlfuse.onednn.primitive import Implementation
from dnnlfuse.onednn.problem import Problem

MOST_COMPILATIONS = 2048
_IS_CACHED = "_ZN4dnnl4impl14is_pd_in_cacheEPK19dnnl_primitive_desc"

compilations = 0


def within_limit(found: Implementation, problem: Problem) -> Implementation | None:
    """`found`, or what should stand in for it. None asks the caller to run the eltwise apart."""
    global compilations
    if _is_cached(found):
        return found
    if compilations < MOST_COMPILATIONS:
        compilations += 1
        return found
    first = found.clone()
    while problem.operation == "convolution" and found.advance():
        if found.name.startswith("jit") and not found.is_reference:  # The GEMM ones can be wrong.
            return found
    return None if "eltwise" in problem.post_ops else first


def _is_cached(found: Implementation) -> bool:
    """oneDNN exports this for its own tests. Without it, every use counts as a compilation."""
    if not (function := getattr(library(), _IS_CACHED, None)):
        return False
    function.restype = ctypes.c_bool
    return bool(function(found))
