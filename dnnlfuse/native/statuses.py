"""What it means when one of our kernels does not return 0."""

from __future__ import annotations

import ctypes

from dnnlfuse.native.library import native

OUTSIDE = 1000
"""As in indices.h."""


def last_outside() -> tuple[str, int, int]:
    """The node, the index and the size of the table, where this thread last met an index outside one."""
    build = native()
    assert build is not None
    kernel = build.microkernels["last_outside"]
    found = kernel.arguments()
    kernel.function(ctypes.addressof(found))
    return ctypes.string_at(found.reader).decode(), found.index, found.limit
