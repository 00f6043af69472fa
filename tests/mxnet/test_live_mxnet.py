"""The backend patches MXNet, which other tests use as their oracle, so all of this runs in subprocesses."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
MXNET_2 = Path(sys.prefix, "mxnet2")


def python(*arguments, folder=ROOT, path=(), status=0, **variables):
    search = os.pathsep.join(map(str, [ROOT, *path, *filter(None, [os.environ.get("PYTHONPATH")])]))
    environment = os.environ | variables | {"PYTHONPATH": search}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=500)
    assert done.returncode == status, done.stdout[-8000:] + done.stderr[-4000:]
    return done


@pytest.mark.parametrize("version", ["1.9.1", "2.0.0beta1"])
@pytest.mark.parametrize("files", ["scenario_*.py", "sweep_operators.py"])
def test_with_mxnet(files, version):
    """To run them by hand: `pytest tests/mxnet/scenario_*.py`."""
    path = [MXNET_2] if version.startswith("2") else []
    if path and not MXNET_2.exists():
        pytest.skip(f"MXNet 2 is not in {MXNET_2}; `make test` installs it")
    options = [
        "-q",
        "--tb=native",
        "--noconftest",
        "-p",
        "no:cacheprovider",
        *sorted(HERE.glob(files)),
    ]
    program = (
        "import sys, pytest; status = pytest.main(); print(sys.modules['mxnet'].__version__); exit(status)"
    )
    done = python("-c", program, *options, path=path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert done.stdout.split()[-1] == version


def test_an_unchanged_script(tmp_path):
    (tmp_path / "beside.py").write_text("UNITS = 3")
    (tmp_path / "script.py").write_text("""
import os, sys
os.environ["MXNET_ENGINE_TYPE"] = "NaiveEngine"
import beside, mxnet as mx
net = mx.gluon.nn.Dense(beside.UNITS)
net.initialize(mx.init.One())
net.hybridize()
print(__name__, sys.argv[1:], net(mx.nd.ones((1, 2))).asnumpy(), sys.modules["dnnlfuse.mxnet"].model_of(net))
sys.exit(7)
""")
    done = python("-m", "dnnlfuse.mxnet", tmp_path / "script.py", "--help", "a b", status=7)
    assert done.stdout.startswith("__main__ ['--help', 'a b'] [[2. 2. 2.]] <dnnlfuse.Model")
    assert "NaiveEngine" in done.stderr  # MXNet was not started before the script had set the variable.


def test_a_script_that_is_not_there():
    assert "there is no script" in python("-m", "dnnlfuse.mxnet", "absent.py", status=2).stderr


def test_the_guide_and_an_import_after_mxnets(tmp_path):
    keep, drop = re.findall(r"```python\n(.*?)```", (ROOT / "docs/mxnet-backend.md").read_text(), re.DOTALL)
    before = """
import sys, dnnlfuse, testkit.mxnet.shim
assert "mxnet" not in sys.modules
assert not hasattr(testkit.mxnet.shim.import_mxnet().sym.Symbol.bind, "__wrapped__")
assert "dnnlfuse.mxnet" not in sys.modules
"""
    after = "assert (scores - int8_scores).norm() < 0.05 * scores.norm()"
    assert "relu" in python("-c", before + keep + after, folder=tmp_path).stdout
    before = "import sys; sys.modules['mxnet'] = None\n"
    after = "assert np.linalg.norm(logits - int8_logits) < 0.05 * np.linalg.norm(logits)"
    python("-c", before + drop + after, folder=tmp_path)
