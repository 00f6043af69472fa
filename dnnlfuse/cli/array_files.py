"""Reading and writing `.npy` and `.npz` files. Nothing is ever unpickled."""

from __future__ import annotations

import io
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dnnlfuse.errors import FormatError, InputError
from dnnlfuse.formats.files import checked_content, read_bytes, write_atomically
from dnnlfuse.graph import Array

SUFFIXES = (".npy", ".npz")

_NPY, _ZIP = b"\x93NUMPY", b"PK"
_HEAD = 256
# NumPy lets through whatever its header parser and zipfile raise.
_DAMAGE = (
    *(ValueError, TypeError, EOFError, OverflowError, SyntaxError, RuntimeError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """An `.npy` file's array, mapped and so read only as it is used, or an `.npz` file's by name."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                _check_kind(path, file.read(_HEAD))
            loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        else:  # A pipe can be read just once.
            _check_kind(path, content := read_bytes(path))
            loaded = np.load(io.BytesIO(content), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return np.asarray(loaded)
        with loaded:
            arrays = {name: array for name, array in loaded.items() if isinstance(array, np.ndarray)}
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except MemoryError as error:
        raise InputError(f"cannot read {path}: its arrays do not fit in memory") from error
    except _DAMAGE as error:
        if "object" in str(error).lower():
            raise FormatError(f"{path} holds pickled objects, which are never read; save numbers") from error
        raise FormatError(f"{path} is damaged or cut short ({error!s:.100}); save it again") from error
    if not arrays:
        raise FormatError(f"{path} holds no arrays; write it with numpy.savez")
    return arrays


def write_arrays(path: Path, names: Sequence[str], arrays: Sequence[Array]) -> None:
    """An `.npy` file takes the only array. In an `.npz` file, a repeated name gets a number."""
    content = io.BytesIO()
    if path.suffix.lower() == ".npy":
        np.save(content, arrays[0], allow_pickle=False)
    else:
        with zipfile.ZipFile(content, "w") as archive:  # numpy.savez takes some names for its own keywords.
            for index, (name, array) in enumerate(zip(names, arrays, strict=True)):
                key = name.replace("\0", "").encode(errors="replace").decode()
                while f"{key}.npy" in archive.namelist():
                    key += f"_{index}"
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
    write_atomically(path, [content.getvalue()])


def _check_kind(path: Path, head: bytes) -> None:
    if not checked_content(head, str(path)).startswith((_NPY, _ZIP)):
        raise FormatError(f"{path} is not an .npy or .npz file; write one with numpy.save")
