"""The `dnnlfuse` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import dnnlfuse
from dnnlfuse.cli.demo import demo
from dnnlfuse.reports.table import printable


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="dnnlfuse", description=dnnlfuse.__doc__)
    parser.add_argument("--version", action="version", version=dnnlfuse.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("demo", help="fuse, quantize and time a seeded ResNet").set_defaults(run=demo)
    options = parser.parse_args(arguments)
    try:
        options.run()
    except dnnlfuse.Error as error:
        print(f"dnnlfuse: {printable(str(error))}", file=sys.stderr)
        return 1
    return 0
