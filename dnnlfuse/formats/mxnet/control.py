"""Operators that hold graphs: loops, branches and cached subgraphs.

A subgraph's variables are bound by position, in the order of the file. Constants go into a body as they
are, so that its layers have stored weights.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from dnnlfuse.formats.mxnet.site import Site, Wrapper
from dnnlfuse.formats.mxnet.symbol_file import SymbolFile
from dnnlfuse.formats.translation import faults_in
from dnnlfuse.graph import Builder, Graph, Input, Output, Value

_Fill = Callable[[Builder, list[Value], list[Value]], Sequence[Value]]


def _subgraphs(site: Site, count: int) -> tuple[SymbolFile, ...]:
    site.attrs.ignore("num_args", "num_outputs")
    if site.node.op.startswith("_npx") and "num_outputs" not in site.attrs:
        raise NotImplementedError(
            "MXNet 2.0 wrote it without its attributes; export it with dnnlfuse.mxnet imported"
        )
    if len(site.node.subgraphs) != count:
        raise ValueError(f"it holds {len(site.node.subgraphs)} subgraph(s), expected {count}")
    return site.node.subgraphs


def _captured(around: Sequence[Value]) -> list[Value]:
    return [value for value in dict.fromkeys(around) if not value.constant]


def _body(site: Site, own: int, around: Sequence[Value], fill: _Fill) -> Graph:
    """`fill` gets a builder, the body's own inputs, and what stands for `around` inside it."""
    build, inputs = Builder(), [Value() for _ in range(own)]
    build.origins = site.build.origins
    inner = {value: Value() for value in _captured(around)}
    results = fill(build, inputs, [inner.get(value, value) for value in around])
    body = Graph(
        tuple(Input("", value) for value in [*inputs, *inner.values()]),
        tuple(build.nodes),
        tuple(Output("", value) for value in results),
    ).pruned()
    if faults := faults_in(body):
        raise NotImplementedError(f"in its body, {faults}")
    return body


def _picked(site: Site, key: str, values: Sequence[Value]) -> list[Value]:
    return [values[at] for at in site.attrs.integers(key)]


def _holds(site: Site, build: Builder, test: SymbolFile, inputs: Sequence[Value]) -> Value:
    (verdict,) = site.inline(build, test, _picked(site, "cond_input_locs", inputs))
    return build("cast", verdict, dtype="bool")


def _foreach(site: Site) -> Sequence[Value]:
    """Its inputs are the sequences, the states and the rest. It gives the stacked results first."""
    (step,), stacked = _subgraphs(site, 1), site.attrs.integer("num_out_data")
    read, kept, rest = (site.attrs.integers(f"{key}_locs") for key in ("in_data", "in_state", "remain"))
    own, states = len(read) + len(kept), len(step.heads) - stacked
    # MXNet 2 takes a state once for each time that the body reads it, and says which one it is.
    order = site.attrs.integers("in_state_index", tuple(range(len(kept))))
    if sorted([*read, *kept, *rest]) != list(range(len(site.inputs))):
        raise ValueError("its inputs do not fit its body")
    if set(order) != set(range(states)):
        raise NotImplementedError("its body must read every state that it gives")

    def fill(build: Builder, inputs: list[Value], around: list[Value]) -> list[Value]:
        slices = [build("scalar_as_vector", part) for part in inputs[states:]]
        placed = dict(
            zip([*read, *kept, *rest], [*slices, *(inputs[at] for at in order), *around], strict=True)
        )
        results = site.inline(build, step, [placed[at] for at in range(len(placed))])
        return [*results[stacked:], *results[:stacked]]

    settings = {
        "body": _body(site, states + len(read), site.inputs[own:], fill),
        "states": states,
        **dict.fromkeys(("read_axes", "read_backwards"), (0,) * len(read)),
        **dict.fromkeys(("write_axes", "write_backwards"), (0,) * stacked),
    }
    first = [site.inputs[len(read) + order.index(at)] for at in range(states)]
    operands = [*first, *site.inputs[: len(read)], *_captured(site.inputs[own:])]
    results = site.build.record("scan", operands, settings, [None] * len(step.heads))
    return [*results[states:], *results[:states]]


def _while_loop(site: Site) -> Sequence[Value]:
    """Stacked results have `max_iterations` rows. Those that MXNet leaves undefined are zeros here."""
    (test, step), attrs = _subgraphs(site, 2), site.attrs
    stacked, limit = attrs.integer("num_out_data"), attrs.integer("max_iterations")
    variables, sources = attrs.integers("func_var_locs"), attrs.integers("func_input_locs")
    places = [sources[at] for at in variables]
    if len(step.heads) != stacked + len(places):
        raise ValueError("its loop variables do not fit its body")

    def fill(build: Builder, inputs: list[Value], around: list[Value]) -> list[Value]:
        states = inputs[2:]
        given = _with(_picked(site, "func_input_locs", _with(around, places, states)), variables, states)
        results = site.inline(build, step, given)
        states = results[stacked:]
        return [_holds(site, build, test, _with(around, places, states)), *states, *results[:stacked]]

    build, body = site.build, _body(site, 2 + len(places), site.inputs, fill)
    start = build.constant(limit, np.int64), _holds(site, build, test, site.inputs)
    operands = [*start, *(site.inputs[at] for at in places), *_captured(site.inputs)]
    results = build.record("loop", operands, {"body": body, "states": len(places)}, [None] * len(step.heads))
    return [*(build("padded_to", x, rows=limit) for x in results[len(places) :]), *results[: len(places)]]


def _with(values: Sequence[Value], places: Sequence[int], replacements: Sequence[Value]) -> list[Value]:
    new: Mapping[int, Value] = dict(zip(places, replacements, strict=True))
    return [new.get(at, value) for at, value in enumerate(values)]


def _cond(site: Site) -> Sequence[Value]:
    test, then, otherwise = _subgraphs(site, 3)
    if len(then.heads) != len(otherwise.heads):
        raise ValueError("its branches have unlike numbers of outputs")

    def branch(graph: SymbolFile, key: str) -> Graph:
        return _body(
            site,
            0,
            site.inputs,
            lambda build, _, around: site.inline(build, graph, _picked(site, key, around)),
        )

    branches = {"then": branch(then, "then_input_locs"), "otherwise": branch(otherwise, "else_input_locs")}
    operands = [_holds(site, site.build, test, site.inputs), *_captured(site.inputs)]
    return site.build.record("if", operands, branches, [None] * len(then.heads))


def _cached_subgraph(site: Site) -> Sequence[Value]:
    site.attrs.ignore_the_rest()  # They say how MXNet allocates.
    return site.inline(site.build, _subgraphs(site, 1)[0], site.inputs)


CONTROL: dict[str, Wrapper] = {
    **dict.fromkeys(("_foreach", "_npx_foreach"), _foreach),
    **dict.fromkeys(("_while_loop", "_npx_while_loop"), _while_loop),
    **dict.fromkeys(("_cond", "_npx_cond"), _cond),
    "_CachedOp": _cached_subgraph,
}
