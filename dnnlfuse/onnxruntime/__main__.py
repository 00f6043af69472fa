"""Run an unchanged program, in which `import onnxruntime` gives dnnlfuse's."""

import argparse
import os
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from dnnlfuse.onnxruntime.import_hook import take_the_name
from dnnlfuse.scripts import has_own_folder, run_script

_STAND_IN = str(Path(__file__).resolve().parent / "stand_in")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m dnnlfuse.onnxruntime",
        usage="%(prog)s (script.py | -m module) [argument ...]",
        description=__doc__,
    )
    # What follows the program's name is the program's own, even --help.
    is_module = sys.argv[1:2] == ["-m"]
    command = sys.argv[1 + is_module :]
    if not command or command[0].startswith("-"):
        parser.parse_args(command[:1])
        parser.error("name the script or the module to run")
    take_the_name()
    # A process that the program starts gets the one or, from multiprocessing, the other.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STAND_IN, os.environ.get("PYTHONPATH")]))
    sys.path.insert(1 if has_own_folder() else 0, _STAND_IN)
    sys.argv, program = command, command[0]
    if is_module:
        if not find_spec(program.partition(".")[0]):
            parser.error(f"there is no module {program}")
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        if not Path(program).exists():
            parser.error(f"there is no script {program}")
        run_script(program)


if __name__ == "__main__":
    main()
