"""What cannot fit in memory is refused before it is allocated."""

import tracemalloc
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.capacity import memory_limit
from testkit.mxnet.checkpoints import PARAMS, container, sparse_record, write_files, zip_bytes

MIB = 2**20
BACKENDS = pytest.mark.parametrize("backend", ["ONEDNN", "REFERENCE"])


@contextmanager
def refused_without_allocating(culprit):
    tracemalloc.start()
    try:
        with pytest.raises(dnnlfuse.Error, match=f"{culprit}.* needs .* of memory, and this machine allows"):
            yield
        assert tracemalloc.get_traced_memory()[1] < 4 * MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "files",
    [
        {"membership": "0::/", "memory.max": MIB},
        {"membership": "0::/pod/job", "pod/job/memory.max": "max", "pod/memory.max": MIB},
        {"membership": "5:cpu:/\n4:memory:/docker/hidden", "memory/memory.limit_in_bytes": MIB},
        {"membership": "4:cpu,memory:/job", "cpu,memory/job/memory.limit_in_bytes": MIB},
        {"membership": "4:memory,cpu:/job", "cpu,memory/job/memory.limit_in_bytes": MIB},
    ],
)
def test_the_limit_of_a_container_counts(cgroups, files):
    cgroups({})
    assert memory_limit() > MIB
    cgroups(files)
    assert memory_limit() == MIB


@BACKENDS
@pytest.mark.parametrize("size", [4096, 2**31, 2**62])
def test_a_large_shape(small_container, backend, size):
    model = dnnlfuse.load(sym.relu(sym.Variable("x"), name="big"), backend=backend)
    with refused_without_allocating("node 'big'"):
        model.explain({"x": (size, 4096)})


@BACKENDS
@pytest.mark.parametrize("stride", [1, 3000], ids=["a large result", "a small result"])
@pytest.mark.parametrize("is_constant", [False, True])
def test_wide_padding(net, small_container, backend, stride, is_constant):
    x = net.random(1, 2, 4, 4) if is_constant else net.input(1, 2, 4, 4)
    y = net.conv(x, 2, 2, pad=(3000, 3000), stride=(stride, stride), name="big")
    with refused_without_allocating("node 'big'"):
        net.load(y, backend=backend).run(net.feeds)


@BACKENDS
def test_tensors_count_only_while_they_are_needed(small_container, backend):
    x, shapes = sym.Variable("x"), {"x": (1, MIB // 4)}
    branches, chain = [sym.softmax(x * (2 + index)) for index in range(20)], x
    for _ in branches:
        chain = sym.softmax(chain)
    assert dnnlfuse.load(chain, backend=backend)(np.zeros(shapes["x"])).shape == shapes["x"]
    with refused_without_allocating("node"):
        dnnlfuse.load(sym.softmax(sym.Concat(*branches, dim=1)), backend=backend).explain(shapes)


def test_a_feed_that_is_large_once_copied(small_container):
    with refused_without_allocating("input 'x'"):
        dnnlfuse.load(sym.relu(sym.Variable("x")))(np.broadcast_to(1.0, (4096, 4096)))


@pytest.mark.parametrize(
    "content",
    [
        lambda: bytes(17 * MIB),
        lambda: container({"w": sparse_record((2**40, 2), [[1, 2]], [0])}),
        lambda: zip_bytes({"w.npy": bytes(17 * MIB)}, zipfile.ZIP_DEFLATED),
    ],
    ids=["plain", "sparse", "compressed"],
)
def test_a_large_file(checkpoint, small_container, tmp_path, content):
    write_files(tmp_path, checkpoint.files() | {PARAMS: content()})
    with refused_without_allocating(PARAMS):
        dnnlfuse.load(tmp_path)
