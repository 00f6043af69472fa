"""The passes that turn a specialized graph into the one that is lowered."""

from __future__ import annotations

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.onednn import cpu
from dnnlfuse.passes import canonicalize
from dnnlfuse.selectors import Refusal, Support
from dnnlfuse.selectors.int8 import select_int8


def optimize(graph: Graph, backend: Backend) -> tuple[Graph, list[Refusal]]:
    selected, refusals = select_int8(Support(graph, backend, cpu.features()))
    if selected is not graph:  # What reads only dequantized constants can be folded now.
        selected = specialize(selected, [item.value.type for item in selected.inputs])
    return canonicalize(selected, backend) if backend.fuses else selected, refusals
