import os

import pytest
from hypothesis import settings

from testkit.nets import Net

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_ambient_switches(monkeypatch):
    for variable in list(os.environ):
        if variable.startswith(("MXNET_DISABLE_", "MXNET_SUBGRAPH_BACKEND")):
            monkeypatch.delenv(variable)


@pytest.fixture
def net():
    return Net()
