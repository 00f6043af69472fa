"""Race published programs end to end, on ONNX Runtime and on dnnlfuse: `python -m benchmarks.programs`."""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import machine
from benchmarks.options import positive
from benchmarks.programs import inputs
from benchmarks.programs.jobs import JOBS
from benchmarks.report import plain_table, print_table

_ROOT = Path(__file__).resolve().parents[2]
_ENVIRONMENT = _ROOT / ".cache" / "programs"
_PEER = _ENVIRONMENT / "peer"
"""ONNX Runtime is installed here alone, and is on the path only in its own turns."""
_PROGRAMS = ["rapidocr_onnxruntime==1.4.4", "faster-whisper==1.2.1", "magika==1.0.3", "piper-tts==1.8.0"]
_THEIR_OTHER_NEEDS = [
    *("opencv-python-headless", "pillow", "pyclipper", "pyyaml", "shapely", "six", "tqdm"),
    *("av", "ctranslate2", "huggingface-hub", "tokenizers", "click", "pathvalidate"),
]
_OUR_NEEDS = "ml_dtypes", "numpy", "onednn-cpu-gomp", "onnx", "rich"
_TOLERANCE, _MOST = 1e-3, 0.99
"""Texts, labels and counts must be equal, and the floats of that share of the inputs so close.

On a nearly empty file, Magika's variance cancels, and ONNX Runtime's score is up to 0.016 from float64's.
"""


class Turn(NamedTuple):
    results: Any
    start: float
    """Seconds from the start of the process to the first input's answer."""
    rest: float
    whole: float


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.programs", description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=JOBS, default=list(JOBS), help="which to run")
    parser.add_argument("--rounds", type=positive, default=3, help="runs on each engine")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    _install()

    table = plain_table(machine.cpu_name(), "Seconds, ours and then ONNX Runtime's, in each one's best run.")
    for heading in (
        "program",
        "whole",
        "lead",
        "to the first answer",
        "the other inputs",
        "lead",
        "difference",
    ):
        table.add_column(heading, justify="right")
    unlike = []
    for name in options.programs:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "inputs").mkdir()
            getattr(inputs, name)(Path(folder))
            rounds = [
                [_turn(name, folder, is_ours) for is_ours in (True, False)] for _ in range(options.rounds)
            ]
        ours, theirs = (min(turns, key=lambda turn: turn.whole) for turns in zip(*rounds, strict=True))
        gaps = sorted(map(difference, ours.results, theirs.results))
        if np.isinf(gaps[-1]) or gaps[int(_MOST * len(gaps))] > _TOLERANCE:
            unlike.append(name)
        table.add_row(
            name,
            f"{ours.whole:.1f}, {theirs.whole:.1f}",
            f"{theirs.whole / ours.whole:.2f}",
            f"{ours.start:.1f}, {theirs.start:.1f}",
            f"{ours.rest:.1f}, {theirs.rest:.1f}",
            f"{theirs.rest / ours.rest:.2f}",
            f"{gaps[-1]:.1g}",
        )
    print_table(table)
    if unlike:
        raise SystemExit(f"error: the engines' results differ for {', '.join(unlike)}")


def difference(ours: Any, theirs: Any) -> float:
    """The worst relative L2 error of any float array. It is infinite if anything else differs."""
    if isinstance(theirs, list | tuple):
        return max(map(difference, ours, theirs), default=0) if len(ours) == len(theirs) else np.inf
    if isinstance(theirs, str | int) or np.shape(ours) != np.shape(theirs):
        return 0 if np.array_equal(ours, theirs) else np.inf
    return float(np.nan_to_num(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs), nan=np.inf))


def _install() -> None:
    """An environment of its own, since the programs must run where ONNX Runtime is absent."""
    if not _PEER.exists():
        subprocess.run([sys.executable, "-m", "venv", _ENVIRONMENT], check=True)
        install = [_ENVIRONMENT / "bin" / "pip", "install", "-q"]
        # dnnlfuse itself, with its built kernels, is imported from the checkout.
        ours = [f"{name}=={version(name)}" for name in _OUR_NEEDS]
        subprocess.run([*install, *ours, *_THEIR_OTHER_NEEDS], check=True)
        subprocess.run([*install, "--no-deps", *_PROGRAMS], check=True)
        peer = f"onnxruntime=={version('onnxruntime')}"
        subprocess.run([*install, "--no-deps", "--target", _PEER, peer], check=True)


def _turn(name: str, folder: str, is_ours: bool) -> Turn:
    launcher = ["-m", "dnnlfuse.onnxruntime"] if is_ours else []
    command = [_ENVIRONMENT / "bin" / "python", *launcher, "-m", "benchmarks.programs.jobs", name, folder]
    variables = os.environ | {"PYTHONPATH": "" if is_ours else str(_PEER), "ORT_DISABLE_TELEMETRY": "1"}
    began = time.monotonic()
    done = subprocess.run(command, cwd=_ROOT, env=variables, stdout=subprocess.PIPE, check=True)
    whole = time.monotonic() - began
    results, answered, ended, engine = pickle.loads(done.stdout)
    assert engine == ("dnnlfuse.onnxruntime" if is_ours else "onnxruntime")
    return Turn(results, answered - began, ended - answered, whole)


if __name__ == "__main__":
    main()
