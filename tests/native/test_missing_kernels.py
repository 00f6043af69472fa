"""An install that cannot use its C kernels says so once, with the cause and the way out."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import dnnlfuse
from dnnlfuse.native import library
from dnnlfuse.onednn.library import library_path
from dnnlfuse.onednn.platform import Isa, Platform, loaded_platform

PROGRAM = """
import numpy, dnnlfuse
from dnnlfuse import sym
for rows in 2, 3:
    assert dnnlfuse.load(sym.relu(sym.Variable("data")), {})(numpy.ones((rows, 4), "float32")).all()
"""


@pytest.fixture
def search(tmp_path, monkeypatch):
    """Looks for the kernels in `tmp_path` on a pretended CPU, and returns the build and the warnings."""
    monkeypatch.setattr(dnnlfuse.native, "__path__", [str(tmp_path)])
    for name in library.NATIVE_VARIABLE, *library._CPU_LIMITS:
        monkeypatch.delenv(name, raising=False)

    def on(isa):
        monkeypatch.setattr(library, "loaded_platform", lambda: Platform(isa, None))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            build = library.native.__wrapped__()
        return build, [str(warning.message) for warning in caught]

    return on


@pytest.fixture
def avx2_build(tmp_path):
    built = next(Path(library.__file__).parent.glob("kernels_avx2.*so"), None)
    if not built or not loaded_platform().has(Isa.AVX2):
        pytest.skip("the C kernels are not built")
    (tmp_path / "kernels_avx2.so").symlink_to(built)  # The wheel's name for it.


@pytest.mark.skipif(not loaded_platform().has(Isa.AVX2), reason="needs AVX2")
@pytest.mark.parametrize(("switch", "count"), [("", 1), ("0", 0)], ids=["unasked", "switched off"])
def test_a_program_is_warned_once_unless_it_switched_them_off(tmp_path, switch, count):
    ignored = shutil.ignore_patterns("*.so", "source")
    shutil.copytree(Path(dnnlfuse.__file__).parent, tmp_path / "dnnlfuse", ignore=ignored)
    done = subprocess.run(
        [sys.executable, "-W", "always::UserWarning", "-c", PROGRAM],
        cwd=tmp_path,
        env={**os.environ, library.NATIVE_VARIABLE: switch},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for part in "<string>:5: UserWarning", "was not built", str(tmp_path), "wheel", "DNNLFUSE_NATIVE=0":
        assert done.stderr.count(part) == count, done.stderr


def test_a_file_that_is_no_library_is_named(search, tmp_path):
    (tmp_path / "kernels_avx2.so").write_text("not a library")
    build, [message] = search(Isa.AVX2)
    assert build is None
    assert f"did not load ({tmp_path / 'kernels_avx2.so'}" in message
    assert "gcc" in message


def test_a_library_of_other_sources_is_named(search, tmp_path):
    (tmp_path / "kernels_avx2.so").symlink_to(library_path())
    build, [message] = search(Isa.AVX2)
    assert build is None
    assert "did not load" in message
    assert "undefined symbol" in message


def test_a_cpu_without_avx2_is_not_told_to_reinstall(search, monkeypatch):
    build, [message] = search(0)
    assert build is None
    assert "AVX2, which this CPU lacks" in message
    assert "gcc" not in message
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "SSE41")
    assert "Unset ONEDNN_MAX_CPU_ISA" in search(0)[1][0]
    monkeypatch.setenv(library.NATIVE_VARIABLE, "0")
    assert search(0) == (None, [])


@pytest.mark.usefixtures("avx2_build")
def test_the_narrower_build_is_silent_only_where_it_is_the_best(search):
    build, messages = search(Isa.AVX2)
    assert (build.isa, messages) == ("avx2", [])
    build, [message] = search(Isa.AVX512_CORE)
    assert build.isa == "avx2"
    assert "slower avx2 kernels: kernels_avx512 was not built" in message
