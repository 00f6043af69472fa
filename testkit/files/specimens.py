"""Sound files of every kind, for the mutation tests and the fuzzer to start from."""

import hashlib

import numpy as np

import dnnlfuse
from dnnlfuse.formats import saved
from dnnlfuse.model import program_of
from testkit.mxnet.checkpoints import (
    DENSE_LAYOUTS,
    Checkpoint,
    container,
    npy_bytes,
    params_bytes,
    sparse_record,
    zip_bytes,
)


def params_specimens(checkpoint: Checkpoint) -> dict[str, bytes]:
    specimens = {layout: params_bytes(checkpoint.params, layout) for layout in (*DENSE_LAYOUTS, "npz")}
    rows = sparse_record((5,), [1, 2], [0, 3])
    csr = sparse_record((5, 63), [1, 2, 3], [0, 1, 1, 3, 3, 3], [4, 0, 62])
    return specimens | {"sparse": container({"fc_bias": rows, "fc_weight": csr}), "sparse npz": sparse_npz()}


def sparse_npz() -> bytes:
    """`w` is [[0, 1, 0], [2, 0, 3]], as CSR."""
    parts = {"data": np.float32([1, 2, 3]), "indptr": [0, 1, 3], "indices": [1, 0, 2], "shape": [2, 3]}
    return zip_bytes({f"w/{key}.npy": npy_bytes(part) for key, part in {**parts, "format": b"csr"}.items()})


def saved_body(model: dnnlfuse.Model) -> bytes:
    """A .dnnlfuse file without its checksum, which would stop every mutation at the door."""
    return b"".join(list(saved.serialize(program_of(model).graph))[:-1])


def sealed(body: bytes) -> bytes:
    return body + hashlib.sha256(body).digest()
