"""The C kernels' structs. Each is declared once, in C, and a build exports that text: see export.h.

cffi could read it too, but its parser would add to the time to every process's first answer.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator, Mapping
from typing import Any

Fields = Mapping[str, Any]
"""A value for each field of a struct. That of a nested struct is such a mapping again."""

_SCALARS = {"int64_t": ctypes.c_int64, "float": ctypes.c_float}


@functools.cache
def struct_type(library: ctypes.CDLL, name: str) -> type[ctypes.Structure]:
    text = ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(library, f"fields_of_{name}"))).decode()
    return type(name, (ctypes.Structure,), {"_fields_": list(_fields(library, text))})


def _fields(library: ctypes.CDLL, text: str) -> Iterator[tuple[str, Any]]:
    for declaration in filter(str.strip, text.split(";")):
        kind, *names = declaration.replace(",", " ").replace("const ", "").split()
        for name in names:
            is_pointer = name.startswith("*")
            yield (
                name.lstrip("*"),
                ctypes.c_void_p if is_pointer else _SCALARS.get(kind) or struct_type(library, kind),
            )


def fill(struct: ctypes.Structure, fields: Fields, start: int = 0) -> dict[int, Any]:
    """Set every field. Whatever stands for an address that is yet to be found is returned, by its offset."""
    kinds = {field[0]: field[1] for field in struct._fields_}
    if fields.keys() != kinds.keys():
        raise TypeError(f"{type(struct).__name__} has the fields {list(kinds)}, not {list(fields)}")
    pointers: dict[int, Any] = {}
    for name, value in fields.items():
        offset = start + getattr(type(struct), name).offset
        if issubclass(kinds[name], ctypes.Structure):
            pointers |= fill(getattr(struct, name), value, offset)
        elif kinds[name] is ctypes.c_void_p and not isinstance(value, int | None):
            pointers[offset] = value
        else:
            setattr(struct, name, value)
    return pointers


def pointer_in(struct: ctypes.Structure, offset: int) -> ctypes.c_void_p:
    """Setting its value sets the struct's field."""
    return ctypes.c_void_p.from_buffer(struct, offset)
