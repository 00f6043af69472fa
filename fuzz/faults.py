"""Run the reproducer of each of oneDNN's faults, as the table has it and bare: `python -m fuzz.faults`.

The bare run shows whether this release has the fault. DNNLFUSE_LIBDNNL chooses another release.
"""

import argparse
import sys

from dnnlfuse.onednn.faults import FAULTS
from dnnlfuse.onednn.platform import loaded_platform
from dnnlfuse.reports.table import render_table
from testkit.kernels.reproducers import HARMLESS, outcome


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz.faults", description=__doc__)
    parser.add_argument("names", nargs="*", help="rows of the table; by default all")
    names, platform = parser.parse_args().names, loaded_platform()
    if unknown := set(names) - {fault.name for fault in FAULTS}:
        parser.error(f"the table has no row {min(unknown)!r}")
    rows, is_sound = [], True
    for fault in (fault for fault in FAULTS if fault.name in names or not names):
        isa, outcomes = fault.reproducer.isa, ["needs another CPU", ""]
        if platform.has(isa):
            outcomes = [outcome(fault, lifted) for lifted in (False, True)]
            is_sound &= outcomes[0] in HARMLESS
        rows.append([fault.name, isa.name, *outcomes])
    print(f"oneDNN {'.'.join(map(str, platform.version))}")
    print(render_table(["fault", "instruction set", "with the table", "bare"], rows))
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
