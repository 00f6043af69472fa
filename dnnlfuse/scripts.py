"""Running a user's script in this process, for the launchers."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path


def has_own_folder() -> bool:
    """Whether `sys.path` starts with the program's folder, as it does unless Python runs with -P."""
    return not getattr(sys.flags, "safe_path", False)


def run_script(script: str) -> None:
    """As `python script.py` does."""
    if has_own_folder():
        sys.path[0] = str(Path(script).resolve().parent)
    runpy.run_path(script, run_name="__main__")
