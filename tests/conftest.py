import os

import pytest
from hypothesis import settings

from dnnlfuse import capacity
from dnnlfuse.onednn import leak
from testkit.graphs.nets import Net
from testkit.mxnet.checkpoints import sample_checkpoint, write_files

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_ambient_switches(monkeypatch):
    for variable in list(os.environ):
        if variable.startswith(("MXNET_DISABLE_", "MXNET_SUBGRAPH_BACKEND")):
            monkeypatch.delenv(variable)


@pytest.fixture(autouse=True)
def _kernels_of_a_fresh_process(monkeypatch):
    monkeypatch.setattr(leak, "compilations", 0)


@pytest.fixture
def net():
    return Net()


@pytest.fixture
def checkpoint():
    return sample_checkpoint()


@pytest.fixture
def cgroups(tmp_path_factory, monkeypatch):
    """Call it with the files that the kernel would show, to run in a container of one's own making."""
    root = tmp_path_factory.mktemp("cgroups")
    monkeypatch.setattr(capacity, "_CGROUPS", root)
    monkeypatch.setattr(capacity, "_MEMBERSHIP", root / "membership")

    def enter(files):
        write_files(root, {name: f"{text}\n".encode() for name, text in files.items()})
        capacity.memory_limit.cache_clear()

    yield enter
    capacity.memory_limit.cache_clear()


@pytest.fixture
def small_container(cgroups):
    cgroups({"membership": "0::/", "memory.max": 16 << 20})
