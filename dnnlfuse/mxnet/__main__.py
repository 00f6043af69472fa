"""Run an unchanged MXNet script with DNNLFUSE as the backend of the whole program."""

import argparse
import sys
from pathlib import Path

from dnnlfuse.mxnet import launch


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dnnlfuse.mxnet", description=__doc__)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="script.py [argument ...]")
    if not parser.parse_args().command:
        parser.error("name the script to run")
    del sys.argv[0]
    script = Path(sys.argv[0])
    if not script.exists():
        parser.error(f"there is no script {script}")
    launch.run(sys.argv[0])


if __name__ == "__main__":
    main()
