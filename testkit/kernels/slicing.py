"""Making small batches run in slices."""

import pytest

from dnnlfuse.runtime import slicing


def slice_from(monkeypatch: pytest.MonkeyPatch, nbytes: int) -> None:
    """A slice's largest tensor takes this much, unless the weights outweigh its tensors."""
    monkeypatch.setattr(slicing, "SLICE_BYTES", nbytes)
    monkeypatch.setattr(slicing, "TENSORS_TO_WEIGHTS", 1)
