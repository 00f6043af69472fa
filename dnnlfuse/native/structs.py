"""The C kernels' structs. Each is declared once, in C, and a build exports that text: see export.h.

cffi could read it too, but its parser would add to the time to every process's first answer.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Fields = Mapping[str, Any]
"""A value for each field of a struct. That of a nested struct is such a mapping again, and that of an array
a sequence, which may be shorter.
"""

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
            type: Any = ctypes.c_void_p if is_pointer else _SCALARS.get(kind) or struct_type(library, kind)
            bare, _, length = name.strip("*]").partition("[")
            yield bare, type * int(length) if length else type


def fill(struct: ctypes.Structure, fields: Fields) -> dict[int, Any]:
    """Set every field. What stands for an address or a size yet to be found is returned, by its offset."""
    return dict(_fill(struct, type(struct), fields, 0))


def _fill(memory: ctypes.Structure, kind: Any, value: Any, offset: int) -> Iterator[tuple[int, Any]]:
    if value is None:  # It stays zero.
        return
    if kind is ctypes.c_float or isinstance(value, int | np.integer):
        kind.from_buffer(memory, offset).value = value
    elif issubclass(kind, ctypes.Structure):
        members = _members(kind)
        if value.keys() != members.keys():
            raise TypeError(f"{kind.__name__} has the fields {list(members)}, not {list(value)}")
        for name, part in value.items():
            yield from _fill(memory, members[name][0], part, offset + members[name][1])
    elif issubclass(kind, ctypes.Array):
        if len(value) > kind._length_:
            raise TypeError(f"{kind.__name__} has no room for {len(value)} elements")
        for index, part in enumerate(value):
            yield from _fill(memory, kind._type_, part, offset + index * ctypes.sizeof(kind._type_))
    else:
        yield offset, value


@functools.cache
def _members(kind: Any) -> dict[str, tuple[Any, int]]:
    return {name: (member, getattr(kind, name).offset) for name, member in kind._fields_}


def pointer_in(struct: ctypes.Structure, offset: int) -> ctypes.c_void_p:
    """Setting its value sets the struct's field."""
    return ctypes.c_void_p.from_buffer(struct, offset)
