"""Graphs of any number of nodes, in the shapes that turn a careless pass quadratic."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from dnnlfuse import sym
from dnnlfuse.sym import Symbol
from testkit.graphs.nets import Net
from testkit.mxnet.checkpoints import PARAMS, SYMBOL, params_bytes, write_files

INPUT_SHAPE = (1, 4, 2, 2)


def _layer(net: Net, x: Symbol) -> Symbol:
    """Two nodes of the file: a convolution and its weight."""
    return net.conv(x, 4, 4, kernel=(1, 1), no_bias=True)


def _chain(net: Net, x: Symbol, nodes: int) -> Symbol:
    for _ in range(nodes // 3):
        x = sym.tanh(_layer(net, x))
    return x


def _elementwise(net: Net, x: Symbol, nodes: int) -> Symbol:
    for _ in range(nodes // 2):
        x = sym.tanh(x * 1.5)
    return x


def _sum(net: Net, x: Symbol, nodes: int) -> Symbol:
    """In the file's order, every branch is computed before the first addition."""
    total, *branches = (_layer(net, x) for _ in range(nodes // 3))
    for branch in branches:
        total = branch + total
    return total


def _concat(net: Net, x: Symbol, nodes: int) -> Symbol:
    return sym.Concat(*(_layer(net, x) for _ in range(nodes // 2)), dim=1)


def _outputs(net: Net, x: Symbol, nodes: int) -> Symbol:
    return sym.Group(_layer(net, x) for _ in range(nodes // 2))


GRAPHS: dict[str, Callable[[Net, Symbol, int], Symbol]] = {
    "layer chain": _chain,
    "elementwise chain": _elementwise,
    "wide sum": _sum,
    "wide concat": _concat,
    "many outputs": _outputs,
}


def write_graph(folder: Path, kind: str, nodes: int) -> dict[str, np.ndarray]:
    """Write a checkpoint of about that many nodes, variables included, and return feeds for it."""
    net = Net()
    symbol = GRAPHS[kind](net, net.input(*INPUT_SHAPE), nodes)
    write_files(folder, {SYMBOL: symbol.tojson().encode(), PARAMS: params_bytes(net.params)})
    return net.feeds
