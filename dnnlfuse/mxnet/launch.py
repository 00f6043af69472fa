"""Running an unchanged script, all of whose inference is ours."""

from __future__ import annotations

import os
import runpy
import sys
from pathlib import Path

from dnnlfuse.backends import BACKEND_VARIABLE

is_launched = False
"""Unlike the variable, it holds even if the script names one of MXNet's backends there."""


def run(script: str) -> None:
    global is_launched
    is_launched, os.environ[BACKEND_VARIABLE] = True, "DNNLFUSE"
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(Path(script).resolve().parent)  # As `python script.py` has it.
    runpy.run_path(script, run_name="__main__")
