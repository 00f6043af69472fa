"""Backends, and the MXNet environment variables that choose one or switch fusions off."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from dnnlfuse.errors import InputError

BACKEND_VARIABLE = "MXNET_SUBGRAPH_BACKEND"

_NAMES = {
    **dict.fromkeys(("ONEDNN", "MKLDNN", "DNNLFUSE"), "ONEDNN"),
    **dict.fromkeys(("ONEDNN_QUANTIZE", "MKLDNN_QUANTIZE"), "ONEDNN_QUANTIZE"),
    "NONE": "NONE",
    "REFERENCE": "REFERENCE",
}
_LIBRARY_SPELLINGS = ("ONEDNN", "MKLDNN", "DNNL")
_ANY = "*"

# What follows `MXNET_DISABLE_<library>_`, to the (head, kind of link) that it keeps apart.
SWITCHES = {
    "CONV_OPT": ("conv", _ANY),
    "FUSE_CONV_BN": ("conv", "batch_norm"),
    "FUSE_CONV_RELU": ("conv", "eltwise"),
    "FUSE_CONV_SUM": ("conv", "binary"),
    "FC_OPT": ("fc", _ANY),
    "FUSE_FC_ELTWISE": ("fc", "eltwise"),
    "FC_SUM": ("fc", "binary"),
    "BN_RELU_OPT": ("batch_norm", _ANY),
    "FUSE_BN_RELU": ("batch_norm", _ANY),
    "BATCH_DOT_FUSE": ("matmul", _ANY),
    "TRANSFORMER_OPT": ("matmul", _ANY),
    "POW_MUL_SCALAR_OPT": ("pow_scalar", _ANY),
}


@dataclass(frozen=True)
class Backend:
    name: str
    switched_off: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """Each (head, kind of link) that may not fuse, with the variable that says so."""

    @classmethod
    def named(cls, name: str | None) -> Backend:
        """Reads the environment now, so that a model does not change once it is loaded."""
        switched_off = {
            fusion: variable
            for switch, fusion in SWITCHES.items()
            for library in _LIBRARY_SPELLINGS
            if _flag(variable := f"MXNET_DISABLE_{library}_{switch}", default=False)
        }
        return cls(_from_environment() if name is None else _canonical(name, "backend"), switched_off)

    @property
    def fuses(self) -> bool:
        return self.name not in ("NONE", "REFERENCE")

    def switch_against(self, head: str, link: str) -> str | None:
        """The variable that forbids this fusion, if one does."""
        return self.switched_off.get((head, link)) or self.switched_off.get((head, _ANY))


def _from_environment() -> str:
    if not all(_flag(f"MXNET_{library}_ENABLED", default=True) for library in _LIBRARY_SPELLINGS):
        return "REFERENCE"
    return _canonical(os.environ.get(BACKEND_VARIABLE) or "ONEDNN", BACKEND_VARIABLE)


def _canonical(name: object, source: str) -> str:
    if not isinstance(name, str) or name.upper() not in _NAMES:
        raise InputError(f"{source}={name!r} is not a backend; the valid names are {', '.join(_NAMES)}")
    return _NAMES[name.upper()]


def _flag(variable: str, default: bool) -> bool:
    text = os.environ.get(variable, "").strip().lower()
    return text not in ("0", "false") if text else default
