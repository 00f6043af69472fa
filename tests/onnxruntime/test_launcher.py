"""Unchanged programs, under `python -m dnnlfuse.onnxruntime`."""

import json
import subprocess
import sys

import pytest

from testkit.graphs.serving import ROOT, run_python
from testkit.mxnet.checkpoints import write_files

LAUNCHER = "-m", "dnnlfuse.onnxruntime"

PROGRAM = """
import importlib.metadata, importlib.util, multiprocessing, subprocess, sys
import onnxruntime.capi.onnxruntime_pybind11_state
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
import neighbour

def engine():
    return InferenceSession.__module__.partition(".")[0]

if __name__ == "__main__":
    assert importlib.util.find_spec("onnxruntime")
    assert importlib.metadata.distribution("onnxruntime").files is None
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(engine(), pool.apply(engine), *sys.argv[1:], flush=True)
    child = "from onnxruntime.capi import onnxruntime_pybind11_state as state; print(state.__name__[:8])"
    subprocess.run([sys.executable, "-c", child], check=True)
    try:
        import onnxruntime.quantization
    except ImportError as error:
        print(error)
    sys.exit(3)
"""

IDENTIFY = """
import json, pathlib, sys
from magika import Magika

results = Magika().identify_paths(sys.argv[1:])
is_loaded = "onnxruntime_pybind11_state" in pathlib.Path("/proc/self/maps").read_text()
print(json.dumps([is_loaded, [str(each.output.label) for each in results], [each.score for each in results]]))
"""


def launch(*arguments, cwd=None):
    return subprocess.run([sys.executable, *LAUNCHER, *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("is_module", [False, True])
def test_a_program_and_its_children_get_ours(tmp_path, is_module):
    write_files(tmp_path, {"program.py": PROGRAM.encode(), "neighbour.py": b""})
    command = ["-m", "program"] if is_module else [tmp_path / "program.py"]
    done = launch(*command, "--help", "-m", cwd=tmp_path if is_module else None)
    assert done.returncode == 3, done.stderr
    own, child, refusal = done.stdout.splitlines()
    assert (own, child) == ("dnnlfuse dnnlfuse --help -m", "dnnlfuse")
    assert refusal.startswith("onnxruntime.quantization is not part of")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "name the script"), (["absent.py"], "no script absent.py"), (["-m", "absent"], "no module absent")],
)
def test_a_wrong_command_is_explained(arguments, message):
    done = launch(*arguments)
    assert done.returncode == 2 and message in done.stderr


def test_magika_gives_the_same_results_without_onnx_runtime(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    (script := tmp_path / "identify.py").write_text(IDENTIFY)
    names = "README.md", "Makefile", "pyproject.toml", "dnnlfuse/model.py", "dnnlfuse/native/source/panel.c"
    files = [str(ROOT / name) for name in names]
    ours, theirs = (json.loads(run_python(*launcher, str(script), *files)) for launcher in (LAUNCHER, ()))
    assert (ours[0], theirs[0]) == (False, True)
    assert ours[1] == theirs[1] == ["markdown", "makefile", "toml", "python", "c"]
    assert ours[2] == pytest.approx(theirs[2], abs=1e-4)
