"""Driving tests from the eltwise table, so that a new row is covered at once."""

import numpy as np

from dnnlfuse import sym
from dnnlfuse.graph.eltwise import ELTWISE, Eltwise

_SAMPLE_PARAMETERS = {"slope": 0.3, "alpha": 0.3, "beta": 0.4, "a_min": -0.4, "a_max": 0.9, "scalar": 0.7}

FUSIBLE = [row for row in ELTWISE.values() if row.onednn and row.mxnet]
SPELLINGS = [(row, spelling) for row in ELTWISE.values() for spelling in row.mxnet.split()]


def sample_parameters(row: Eltwise) -> dict[str, float]:
    return {name: _SAMPLE_PARAMETERS.get(name, 0.6) for name in row.parameters}


def needs_positive_input(row: Eltwise) -> bool:
    with np.errstate(all="ignore"):
        return not np.isfinite(row.reference(np.array([-2.0, 0.0]), **sample_parameters(row))).all()


def apply(row: Eltwise, x: sym.Symbol, name: str | None = None, spelling: str | None = None) -> sym.Symbol:
    op, _, act_type = (spelling or row.mxnet.split()[0]).partition(":")
    return getattr(sym, op)(x, name=name, act_type=act_type or None, **sample_parameters(row))
