"""Making `onnxruntime`, and the modules inside it, other names for ours."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution, DistributionFinder
from os import PathLike
from pathlib import Path
from types import ModuleType

import dnnlfuse.onnxruntime as ours

_NAME = "onnxruntime"


def take_the_name() -> None:
    if sys.modules.get(_NAME) is not ours:
        sys.meta_path.insert(0, _Finder())
    sys.modules.update({_NAME: ours, f"{_NAME}.capi": ours.capi})
    sys.modules.update({f"{_NAME}.capi.{name}": getattr(ours.capi, name) for name in ours.capi.__all__})


class _Finder(DistributionFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Those that we have are in `sys.modules`, so Python does not ask for them."""
        if name.startswith(f"{_NAME}."):
            raise ModuleNotFoundError(
                f"{name} is not part of dnnlfuse.onnxruntime, which does inference only. Run that step "
                "on ONNX Runtime itself or, to quantize, use `dnnlfuse quantize`.",
                name=name,
            )
        return None

    def find_distributions(self, context: DistributionFinder.Context | None = None) -> Iterable[Distribution]:
        """Libraries look up the package's version to tell whether they may import it."""
        return [_Distribution()] if context and context.name == _NAME else []


class _Distribution(Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Name: {_NAME}\nVersion: {ours.__version__}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | PathLike[str]) -> Path:
        return Path(ours.__file__).parent.parent / path
