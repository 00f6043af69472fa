"""Saying so when a program that chose us infers with a block that has no graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dnnlfuse.errors import warn
from dnnlfuse.mxnet import selection
from dnnlfuse.mxnet.library import IS_VERSION_1, is_tracing_by_arrays, mx, wrap

_SEEN = "_dnnlfuse_seen_without_graph"  # Kept on the block.


def patch() -> None:
    wrap(mx.gluon.Block, "__call__", _call)


def _call(original: Any, block: Any, *args: Any) -> Any:
    if _SEEN not in vars(block) and not _has_graph(block) and _is_inference_for_us(args):
        blocks = list(_without_graphs(block))
        for each in blocks:
            vars(each)[_SEEN] = True
        if any(each._reg_params for each in blocks):  # A transform or a loss is not worth a word.
            warn(
                f"DNNLFUSE leaves this {type(block).__name__} to MXNet: it has layers outside any graph. "
                "Put them in a HybridBlock, and call hybridize()."
            )
    return original(block, *args)


def _has_graph(block: Any) -> bool:
    return getattr(block, "_active", False) or isinstance(block, mx.gluon.SymbolBlock)


def _is_inference_for_us(args: tuple[Any, ...]) -> bool:
    if mx.autograd.is_recording() or mx.autograd.is_training() or is_tracing_by_arrays():
        return False
    return selection.is_chosen_for_program() and not _holds_symbol(args)


def _holds_symbol(item: Any) -> bool:
    return (
        any(map(_holds_symbol, item)) if isinstance(item, list | tuple) else isinstance(item, mx.sym.Symbol)
    )


def _without_graphs(block: Any) -> Iterator[Any]:
    yield block
    for child in block._children.values():
        if not _has_graph(alive := child if IS_VERSION_1 else child()):
            yield from _without_graphs(alive)
