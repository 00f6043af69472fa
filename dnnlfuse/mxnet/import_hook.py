"""Waiting for the program's own `import mxnet`, since it may first set variables that MXNet reads once."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from dnnlfuse.mxnet.compatibility import importing_mxnet


def once_mxnet_is_imported(action: Callable[[], None]) -> None:
    if "mxnet" in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Finder(action))


class _Finder(MetaPathFinder):
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "mxnet":
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self._finish)
        return spec

    def _finish(self) -> None:
        sys.meta_path.remove(self)
        self._action()


class _Loader(Loader):
    def __init__(self, usual: Loader, finish: Callable[[], None]) -> None:
        self._usual, self._finish = usual, finish

    def exec_module(self, module: ModuleType) -> None:
        with importing_mxnet():
            self._usual.exec_module(module)
        self._finish()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)
