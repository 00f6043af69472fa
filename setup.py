"""The optional C kernels, built once for each vector width. Without a compiler, the rest still installs."""

import copy
import platform
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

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


LIBRARIES = [
    Extension(
        f"dnnlfuse.native.kernels_{name}",
        sorted(map(str, [*SOURCE.glob("*.c"), *SOURCE.glob(f"{name}/*.c")])),
        depends=sorted(map(str, SOURCE.rglob("*.h"))),
        include_dirs=[str(SOURCE), str(SOURCE / name)],
        extra_compile_args=[*FLAGS, *flags],
        extra_link_args=["-fopenmp"],
        libraries=["m"],
        optional=True,
    )
    for name, flags in INSTRUCTION_SETS.items()
]

setup(ext_modules=LIBRARIES if platform.machine() == "x86_64" else [], cmdclass={"build_ext": BuildApart})
