import ctypes
import os
import platform
import shutil
import subprocess
import sys

import pytest

import dnnlfuse
from dnnlfuse.onednn import library
from testkit.graphs.serving import classifier, compiled, images

uncached_library = library.library.__wrapped__


def test_the_variable_names_another_library(tmp_path):
    copy = tmp_path / "other.so"
    shutil.copy(library.library_path(), copy)
    script = "from dnnlfuse.onednn import library; print(library.library()._name, library.version()[0])"
    environment = {**os.environ, library.LIBRARY_VARIABLE: str(copy)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == [str(copy), "3"]


def test_a_missing_library_gives_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv(library.LIBRARY_VARIABLE, str(tmp_path / "none.so"))
    with pytest.raises(dnnlfuse.UnsupportedError, match=r"none\.so.*not a file"):
        uncached_library()
    monkeypatch.delenv(library.LIBRARY_VARIABLE)
    monkeypatch.setattr(library, "_wheel_library", lambda: None)
    with pytest.raises(dnnlfuse.UnsupportedError, match=r"pip install .*onednn-cpu-gomp"):
        uncached_library()


def test_a_missing_libgomp_gives_the_remedy(monkeypatch):
    def fail(path):
        raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.setattr(ctypes, "CDLL", fail)
    with pytest.raises(dnnlfuse.UnsupportedError, match="apt-get install libgomp1"):
        uncached_library()


def test_a_failed_call_raises():
    with pytest.raises(dnnlfuse.Error, match="dnnl_post_ops_create failed with status 2"):
        library.call("post_ops_create", None)


@pytest.mark.parametrize(("code", "name"), [(512, "SYCL"), (0, "none"), (2048, "number 2048")])
def test_a_runtime_that_cannot_be_driven_is_refused_by_name(monkeypatch, tmp_path, code, name):
    source = f"""
        static struct {{ int major, minor, patch; char *hash; unsigned cpu; }} v = {{3, 13, 0, "", {code}}};
        void *dnnl_version(void) {{ return &v; }}
    """
    monkeypatch.setenv(library.LIBRARY_VARIABLE, str(compiled(source, tmp_path / "libdnnl.so.3")))
    with pytest.raises(dnnlfuse.UnsupportedError, match=f"runtime of .* is {name}, .*onednn-cpu-gomp"):
        uncached_library()


@pytest.mark.parametrize("machine", ["aarch64", "ppc64le", "i686"])
def test_another_architecture_is_refused_by_name(monkeypatch, machine):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    with pytest.raises(dnnlfuse.UnsupportedError, match=f"{machine}.*x86-64.*REFERENCE"):
        uncached_library()
    assert classifier(8, backend="REFERENCE")(images(1, 4, 4)).shape == (1, 10)
