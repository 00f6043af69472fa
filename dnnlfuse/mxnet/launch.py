"""Running an unchanged script, all of whose inference is ours."""

from __future__ import annotations

import os

from dnnlfuse.backends import BACKEND_VARIABLE
from dnnlfuse.scripts import run_script

is_launched = False
"""Unlike the variable, it holds even if the script names one of MXNet's backends there."""


def run(script: str) -> None:
    global is_launched
    is_launched, os.environ[BACKEND_VARIABLE] = True, "DNNLFUSE"
    run_script(script)
