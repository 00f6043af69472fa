"""What a build of the C kernels exports, and filling its structs."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import dnnlfuse
import dnnlfuse.native
from dnnlfuse.kernels.native import KERNELS, KERNELS_OF_ANY_TYPE
from dnnlfuse.native.library import native
from dnnlfuse.native.structs import fill, pointer_in, struct_type

SOURCE = Path(dnnlfuse.native.__file__).parent / "source"
PROBE = """
#include "export.h"
STRUCT(Inner, float gain; /* Padding follows it. */ const char *text;);
STRUCT(Outer, float first; Inner inner; int64_t count, spare; const float *in, *out;);
EXPORT void describe(const Outer *outer, double *to) {
    to[0] = outer->first, to[1] = outer->inner.gain, to[2] = outer->count, to[3] = *outer->in;
    to[4] = !outer->out, to[5] = sizeof(Outer);
}
"""
FIELDS = {
    "out": None,
    "in": "later",
    "spare": 0,
    "count": 2**40,
    "inner": {"text": 0, "gain": 2.5},
    "first": -1,
}


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    path = tmp_path_factory.mktemp("probe") / "probe.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", f"-I{SOURCE}", "-xc", "-", "-o", path], input=PROBE, text=True, check=True
    )
    return ctypes.CDLL(str(path))


def test_c_reads_each_field_as_it_was_named(probe):
    outer, seven, found = struct_type(probe, "Outer")(), np.float32([7]), np.zeros(6)
    [(offset, stand_in)] = fill(outer, FIELDS).items()
    pointer_in(outer, offset).value = seven.ctypes.data
    probe.describe(ctypes.byref(outer), found.ctypes)
    assert stand_in == "later"
    assert found.tolist() == [-1, 2.5, 2**40, 7, 1, ctypes.sizeof(outer)]


@pytest.mark.parametrize("change", [{"cuont": 1}, {"inner": {"gain": 1}}], ids=["unknown", "missing"])
def test_fields_must_be_just_the_structs(probe, change):
    with pytest.raises(TypeError, match="has the fields"):
        fill(struct_type(probe, "Outer")(), FIELDS | change)


@pytest.mark.skipif(not native(), reason="the C kernels are not built")
def test_every_microkernel_has_a_use():
    lowered = {
        name for table in (KERNELS, KERNELS_OF_ANY_TYPE) for kernels in table.values() for name in kernels
    }
    source = "".join(path.read_text() for path in Path(dnnlfuse.__file__).parent.rglob("*.py"))
    for name in native().microkernels.keys() - lowered - {"arg_min"}:
        bare = name.removeprefix("activation_").removeprefix("combination_")
        assert f'"{bare}"' in source or f'"{bare.removeprefix("whole_")}"' in source, (
            f"nothing asks for {name}"
        )
    assert lowered <= native().microkernels.keys()
