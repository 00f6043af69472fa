"""A node as the problem that oneDNN would be given, before its layouts and its kernel are chosen."""

from __future__ import annotations

from dnnlfuse.graph import Node
from dnnlfuse.graph.queries import traits_of, window_of
from dnnlfuse.graph.window import Window
from dnnlfuse.onednn.problem import Problem, Sliding, TensorSpec, in_groups


def sliding_of(window: Window) -> Sliding:
    return Sliding(window.kernel, window.strides, window.dilations, window.before, window.reach)


def problem_of(node: Node, in_int8: bool, link: Node | None) -> Problem:
    traits, operands = traits_of(node), node.operands
    weight = in_groups(operands[1].shape, node.attrs.get("groups", 1)) if len(operands) > 1 else ()
    return Problem(
        traits.onednn,
        TensorSpec(operands[0].shape, "u8" if in_int8 else "f32"),
        TensorSpec(node.output.shape),
        TensorSpec(weight),
        sliding_of(window_of(node)) if traits.window else Sliding(),
        algorithm=f"{traits.onednn}_{node.attrs.get('function', node.op)}",
        post_ops=(_post_op_kind(link),) if link else (),
        sources=len(operands),
    )


def _post_op_kind(link: Node) -> str:
    """An add may yet become a sum, but counts as the binary post-op that it may also become."""
    if link.op == "prelu":
        return "prelu"
    return "eltwise" if traits_of(link).link in ("eltwise", "quantize") else "binary"
