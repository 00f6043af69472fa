"""The optional C kernels, built once for each vector width. Without a compiler, the rest still installs."""

import copy
import os
import platform
import shlex
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Set by `make wheel`. The kernels are then required, and owe nothing to the Python that builds them.
PORTABLE = os.environ.get("DNNLFUSE_PORTABLE_BUILD") == "1"
SOURCE = Path("dnnlfuse/native/source")
# Each build takes the shared sources, and those in the folder of its name.
INSTRUCTION_SETS = {
    "avx2": ["-mavx2"],
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
}
FLAGS = [
    "-O3",
    "-g0",
    "-std=gnu11",
    "-mfma",
    "-ffp-contract=fast",
    "-fopenmp",
    "-fno-wrapv",
    "-fvisibility=hidden",
]


class BuildApart(build_ext):
    """The libraries are built side by side. They share their sources, so each has its own object files."""

    def build_extensions(self):
        self.parallel = len(self.extensions)
        super().build_extensions()

    def build_extension(self, extension):
        own = copy.copy(self)
        own.build_temp = str(Path(self.build_temp, extension.name))
        build_ext.build_extension(own, extension)


class BuildPortably(BuildApart):
    """Only ctypes loads the libraries, so one build serves every Python."""

    def build_extensions(self):
        # Python's own flags, and CFLAGS, may name this machine's CPU and folders.
        compiler = shlex.split(os.environ.get("CC", "gcc"))
        self.compiler.set_executables(
            compiler_so=[*compiler, "-fPIC"],
            # A call into Python would be an undefined symbol.
            linker_so=[*compiler, "-shared", "-Wl,--no-undefined"],
        )
        super().build_extensions()

    def get_ext_filename(self, fullname):
        return f"{Path(*fullname.split('.'))}.so"


LIBRARIES = [
    Extension(
        f"dnnlfuse.native.kernels_{name}",
        sorted(map(str, [*SOURCE.glob("*.c"), *SOURCE.glob(f"{name}/*.c")])),
        depends=sorted(map(str, SOURCE.rglob("*.h"))),
        include_dirs=[str(SOURCE), str(SOURCE / name)],
        extra_compile_args=[*FLAGS, *flags],
        extra_link_args=["-fopenmp"],
        libraries=["m"],
        optional=not PORTABLE,
    )
    for name, flags in INSTRUCTION_SETS.items()
]

setup(
    ext_modules=LIBRARIES if platform.machine() == "x86_64" else [],
    cmdclass={"build_ext": BuildPortably if PORTABLE else BuildApart},
    exclude_package_data={"": ["*.c", "*.h"]},
)
