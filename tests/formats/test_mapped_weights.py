"""Large weights lie in a private mapped file, whichever way they were stored."""

import errno
import gc
import os
import pickle
import resource
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import dnnlfuse
from dnnlfuse import mapping, sym
from dnnlfuse.formats.files import opened
from dnnlfuse.mapping import KEPT_IN_MEMORY, Snapshot, release, release_all
from testkit.mxnet.checkpoints import params_bytes

WIDTH = 1025
TABLE = np.arange(WIDTH * WIDTH, dtype=np.float32).reshape(WIDTH, WIDTH)
ROWS = np.float32([3, 1024])
SYMBOL = sym.Embedding(sym.Variable("rows"), input_dim=WIDTH, output_dim=WIDTH, name="table")


def mappings():
    """The resident KiB of each mapped tensor, by its range of addresses."""
    found, current = {}, None
    for line in Path("/proc/self/smaps").read_text().splitlines():
        first, *rest = line.split()
        if not first.endswith(":"):
            current = first if rest[0] == "r--s" and rest[-1] == "(deleted)" else None
        elif current and first == "Rss:":
            found[current] = int(rest[0])
    return found


@pytest.fixture
def new_mappings():
    gc.collect()
    before = mappings()
    return lambda: [resident for place, resident in mappings().items() if place not in before]


def onnx_model(table, nodes=()):
    lookup = [
        helper.make_node("Cast", ["rows"], ["indices"], to=TensorProto.INT64),
        helper.make_node("Gather", ["table", "indices"], ["found"]),
    ]
    rows, found = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("rows", "found"))
    graph = helper.make_graph([*nodes, *lookup], "lookup", [rows], [found], [table] if table else [])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def saved_onnx(folder, model, **options):
    onnx.save(model, folder / "m.onnx", **options)
    return folder / "m.onnx"


def raw_table():
    return numpy_helper.from_array(TABLE, "table")


def constant_node():
    return helper.make_node("Constant", [], ["table"], value=raw_table())


def in_float_data(folder):
    table = TensorProto(name="table", data_type=TensorProto.FLOAT, dims=TABLE.shape)
    table.float_data.extend(TABLE.ravel().tolist())
    return saved_onnx(folder, onnx_model(table))


def in_function(folder):
    model = onnx_model(None, [helper.make_node("Table", [], ["table"], domain="ours")])
    model.functions.append(
        helper.make_function("ours", "Table", [], ["table"], [constant_node()], model.opset_import)
    )
    return saved_onnx(folder, model)


def in_params(folder):
    (folder / "m-symbol.json").write_text(SYMBOL.tojson())
    # The odd length of the first array leaves the table unaligned in the file.
    arrays = {"odd": np.zeros(3, np.int8), "table_weight": TABLE}
    (folder / "m-0000.params").write_bytes(params_bytes(arrays, "v2"))
    return folder / "m-0000.params"


def in_saved_file(folder):
    dnnlfuse.load(SYMBOL, {"table_weight": TABLE}).save(folder / "m.dnnlfuse")
    return folder / "m.dnnlfuse"


def in_archive(folder):
    with tarfile.open(folder / "m.tar", "w") as archive:
        archive.add(in_saved_file(folder), "m.dnnlfuse")
    return folder / "m.tar"


WRITERS = {
    "initializer": lambda folder: saved_onnx(folder, onnx_model(raw_table())),
    "Constant": lambda folder: saved_onnx(folder, onnx_model(None, [constant_node()])),
    "external": lambda folder: saved_onnx(folder, onnx_model(raw_table()), save_as_external_data=True),
    "float_data": in_float_data,
    "function": in_function,
    "params": in_params,
    "saved": in_saved_file,
    "archive": in_archive,
}


def assert_looks_up(model):
    np.testing.assert_array_equal(model(ROWS), TABLE[[3, 1024]])


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_model_is_mapped_outlives_its_files_and_is_unmapped_when_dropped(write, tmp_path, new_mappings):
    path = write(tmp_path)
    gc.disable()
    try:
        descriptors = set(Path("/proc/self/fd").iterdir())
        model = dnnlfuse.load(path)
        assert set(Path("/proc/self/fd").iterdir()) == descriptors
        assert new_mappings() == [0]
        for file in tmp_path.iterdir():
            file.write_bytes(b"overwritten, and shorter")
        assert_looks_up(model)
        release_all()
        assert new_mappings() == [0]
        assert_looks_up(model)
        del model
        assert new_mappings() == []
    finally:
        gc.enable()


def test_a_mapping_of_arrays_and_a_pickle_are_mapped_copies(new_mappings):
    table = TABLE.copy()
    model = dnnlfuse.load(SYMBOL, {"table_weight": table})
    table[:] = 0
    twin = pickle.loads(pickle.dumps(model))
    assert len(new_mappings()) == 2
    assert_looks_up(model)
    assert_looks_up(twin)


def test_a_small_model_makes_no_file(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: pytest.fail("a file was made"))
    with Snapshot() as snapshot:
        assert snapshot.copy(np.ones(KEPT_IN_MEMORY, np.uint8)).all()
        assert snapshot.copy(np.ones(100)).all()


def test_a_tensor_at_an_odd_offset_becomes_aligned(tmp_path):
    (tmp_path / "file").write_bytes(b"odd" + TABLE.tobytes() + b"end")
    with (tmp_path / "file").open("rb") as stream, Snapshot() as snapshot:
        stream.seek(3)
        content = snapshot.read(stream, TABLE.nbytes)
        assert stream.read() == b"end"
    assert content.ctypes.data % 64 == 0
    assert not content.flags.writeable
    assert content.tobytes() == TABLE.tobytes()


def test_release_drops_the_pages_of_one_tensor_and_leaves_other_arrays_alone(new_mappings):
    with Snapshot() as snapshot:
        first, second = snapshot.copy(TABLE), snapshot.copy(TABLE)
    ordinary = TABLE.copy()
    assert np.array_equal(first, second)
    release(first.T[1:])
    release(ordinary)
    released, kept = sorted(new_mappings())
    assert released == 0 and kept >= TABLE.nbytes // 1024
    assert np.array_equal(first, TABLE) and np.array_equal(ordinary, TABLE)


@pytest.mark.parametrize("fault", ["no folder", "no room", "no mapping"])
def test_without_a_snapshot_weights_are_in_ordinary_memory(fault, tmp_path, monkeypatch, new_mappings):
    def refuse(*_):
        raise OSError(errno.ENOMEM, "no mapping")

    path, limits = WRITERS["initializer"](tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    if fault == "no folder":
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    elif fault == "no mapping":
        monkeypatch.setattr(mapping._Mapping, "__init__", refuse)
    else:
        resource.setrlimit(resource.RLIMIT_FSIZE, (TABLE.nbytes // 2, limits[1]))
    try:
        model = dnnlfuse.load(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert new_mappings() == []
    assert_looks_up(model)


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [("initializer", "is cut short"), ("params", "it is truncated"), ("saved", "its checksum is wrong")],
)
def test_a_large_file_that_is_cut_short(kind, complaint, tmp_path):
    os.truncate(path := WRITERS[kind](tmp_path), TABLE.nbytes // 2)
    with pytest.raises(dnnlfuse.FormatError, match=complaint):
        dnnlfuse.load(path)


def test_a_large_tensor_that_does_not_fit_its_shape(tmp_path):
    table = raw_table()
    table.dims[0] += 1
    with pytest.raises(dnnlfuse.FormatError, match="initializer 'table': cannot reshape"):
        dnnlfuse.load(saved_onnx(tmp_path, onnx_model(table)))


def test_a_file_that_changes_while_it_is_read(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    with pytest.raises(dnnlfuse.InputError, match="changed while it was read"), opened(path):
        path.write_bytes(b"newer")
