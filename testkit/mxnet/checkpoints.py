"""A small checkpoint, and writers for the layouts that today's MXNet reads but no longer writes."""

import io
import json
import struct
import tarfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dnnlfuse import sym
from dnnlfuse.formats.mxnet.params_file import DTYPES
from testkit.graphs.nets import Net

DENSE_LAYOUTS = ("oldest", "v1", "v2", "v3")
SYMBOL, PARAMS = "net-symbol.json", "net-0000.params"

_MAGIC = {"v1": 0xF993FAC8, "v2": 0xF993FAC9, "v3": 0xF993FACA}
_CPU = struct.pack("<ii", 1, 0)
_FLOAT32, _INT64 = struct.pack("<i", 0), struct.pack("<i", 6)


@dataclass(frozen=True)
class Checkpoint:
    text: str
    params: dict[str, np.ndarray]
    feeds: dict[str, np.ndarray]

    def document(self) -> dict:
        return json.loads(self.text)

    def files(self) -> dict[str, bytes]:
        return {SYMBOL: self.text.encode(), PARAMS: params_bytes(self.params)}


def sample_checkpoint() -> Checkpoint:
    """Its variables have the names that MXNet would give them."""
    net = Net()
    x = net.input(2, 3, 6, 6)
    y = sym.Convolution(x, kernel=(3, 3), stride=(1, 1), dilate=(1, 1), pad=(1, 1), num_filter=4, name="conv")
    y = sym.BatchNorm(y, eps=0.001, fix_gamma=False, name="bn")
    y = sym.Concat(sym.Activation(y, act_type="relu", name="relu"), x, dim=1, name="concat")
    y = sym.Pooling(y, kernel=(2, 2), stride=(2, 2), pad=(0, 0), pool_type="max", name="pool")
    y = sym.Reshape(sym.transpose(y, axes=(0, 2, 3, 1), name="turn"), shape=(0, -1), name="flat")
    y = sym.SoftmaxOutput(sym.FullyConnected(y, num_hidden=5, name="fc"), name="softmax")
    for name, shape in {"conv_weight": (4, 3, 3, 3), "fc_weight": (5, 63), "fc_bias": (5,)}.items():
        net.constant(net.rng.normal(0, 0.1, shape), name)
    for name in ("conv_bias", "bn_gamma", "bn_beta", "bn_moving_mean", "bn_moving_var"):
        net.constant(net.rng.uniform(0.5, 1.5, 4), name)
    return Checkpoint(y.tojson(), net.params, net.feeds)


def params_bytes(arrays: Mapping[str, np.ndarray], layout: str = "v2") -> bytes:
    """`layout` is one of `DENSE_LAYOUTS`, or npz."""
    if layout == "npz":
        return zip_bytes({f"{name}.npy": npy_bytes(array) for name, array in arrays.items()})
    return container({name: dense_record(array, layout) for name, array in arrays.items()})


def container(records: Mapping[str, bytes]) -> bytes:
    names = [struct.pack("<Q", len(name.encode())) + name.encode() for name in records]
    count = struct.pack("<Q", len(records))
    return b"".join([struct.pack("<QQ", 0x112, 0), count, *records.values(), count, *names])


def dense_record(array: np.ndarray, layout: str = "v2", shape: tuple[int, ...] | None = None) -> bytes:
    """`shape` is what the record claims, if not the array's own."""
    shape = array.shape if shape is None else shape
    if layout == "oldest":
        head = _shape(shape, "I")
    else:
        head = struct.pack("<I", _MAGIC[layout]) + bytes(0 if layout == "v1" else 4) + _shape(shape)
    code = [np.dtype(code) for code in DTYPES].index(array.dtype)
    return head + _CPU + struct.pack("<i", code) + array.tobytes()


def sparse_record(shape: tuple[int, ...], values: list, *indices: list[int]) -> bytes:
    """Row-sparse with one list of indices, and CSR with two."""
    head = struct.pack("<Ii", _MAGIC["v2"], len(indices)) + _shape(np.shape(values)) + _shape(shape)
    index_types = [_INT64 + _shape((len(index),)) for index in indices]
    data = [np.float32(values).tobytes(), *(np.int64(index).tobytes() for index in indices)]
    return b"".join([head, _CPU, _FLOAT32, *index_types, *data])


def npy_bytes(array: np.ndarray) -> bytes:
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def zip_bytes(files: Mapping[str, bytes], compression: int = zipfile.ZIP_STORED) -> bytes:
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return stream.getvalue()


def tar_bytes(files: Mapping[str, bytes], compression: str = "") -> bytes:
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def write_files(folder: Path, files: Mapping[str, bytes]) -> Path:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def _shape(shape: tuple[int, ...], code: str = "q") -> bytes:
    return struct.pack(f"<i{len(shape)}{code}", len(shape), *shape)
