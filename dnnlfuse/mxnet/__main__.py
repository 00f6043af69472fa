"""Run an unchanged MXNet script with DNNLFUSE as the backend of the whole program."""

import argparse
import os
import runpy
import sys
from pathlib import Path

from dnnlfuse.backends import BACKEND_VARIABLE


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dnnlfuse.mxnet", description=__doc__)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="script.py [argument ...]")
    if not parser.parse_args().command:
        parser.error("name the script to run")
    del sys.argv[0]
    script = Path(sys.argv[0])
    if not script.exists():
        parser.error(f"there is no script {script}")
    os.environ[BACKEND_VARIABLE] = "DNNLFUSE"
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(script.resolve().parent)  # As `python script.py` has it.
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
