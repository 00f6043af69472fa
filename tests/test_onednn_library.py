import ctypes
import os
import shutil
import subprocess
import sys

import pytest

import dnnlfuse
from dnnlfuse.onednn import library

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
