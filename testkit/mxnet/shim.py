"""Plain MXNet, as an oracle: made importable by the product's own patches, but without the backend."""

import functools
import importlib
import importlib.util
import runpy
from pathlib import Path
from types import ModuleType


@functools.cache
def import_mxnet() -> ModuleType:
    # Run by its path, because to import it would import `dnnlfuse.mxnet`, which registers the backend.
    package = Path(importlib.util.find_spec("dnnlfuse").origin).parent
    with runpy.run_path(str(package / "mxnet" / "compatibility.py"))["importing_mxnet"]():
        return importlib.import_module("mxnet")
