"""Sizes that the exported file leaves free. Any use of one raises, so none can be baked in by mistake."""

from __future__ import annotations

from typing import Any, NoReturn

from dnnlfuse.graph import TensorType


class SizesNeeded(Exception):
    """The node at hand can only be written for fixed sizes."""


class _FreeSize:
    def _refuse(self, *_: object) -> NoReturn:
        raise SizesNeeded

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __bool__ = _refuse
    __index__ = __int__ = __float__ = __neg__ = __pow__ = __rpow__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __divmod__ = __rdivmod__ = _refuse


def with_free_sizes(sample: TensorType, kept_axis: int | None = None) -> TensorType:
    """Only the rank and the element type remain."""
    shape: Any = tuple(size if axis == kept_axis else _FreeSize() for axis, size in enumerate(sample.shape))
    return TensorType(shape, sample.dtype)
