"""Taming a transformer's outlier channels.

A few channels of its layers' inputs are many times larger than the rest, and would take up most of the codes.
They come out of a layer norm or a GELU, which equalization cannot see through. So they are scaled down on the
way to int8, in the step that quantizes them anyway, and the weights that read them are scaled up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from dnnlfuse.graph import Array, Editor, Graph, Node, Value
from dnnlfuse.quantization.equalization import gains_for, rescaled
from dnnlfuse.quantization.placement import Placement

# A tensor has outliers if its largest channel exceeds its median one this many times.
_OUTLIER_RATIO = 3


def sequence_inputs(placement: Placement) -> dict[Value, list[Node]]:
    """Each tensor of tokens that has a scale of its own, with the int8 layers that read it."""
    readers = defaultdict(list)
    for layer in placement.layers:
        readers[layer.operands[0]].append(layer)
    alone = {group.values[0] for group in placement.groups if len(group.values) == 1}
    return {
        x: layers
        for x, layers in readers.items()
        if x in alone and x.rank > 2 and all(layer.op == "fc" for layer in layers)
    }


def smooth(graph: Graph, readers: Mapping[Value, list[Node]], magnitudes: Mapping[Value, Array]) -> Graph:
    """`magnitudes` holds each channel's largest."""
    editor, scaled = Editor(graph), dict[Value, tuple[Value, Array]]()
    has_outliers = {x for x in readers if magnitudes[x].max() > _OUTLIER_RATIO * np.median(magnitudes[x])}
    for node in editor.walk():
        if (x := node.optional(0)) in has_outliers and x and node in readers[x]:
            if x not in scaled:
                gains, editor.origins = gains_for([magnitudes[x]], readers[x]), ()
                scaled[x], editor.origins = (editor("mul", x, editor.constant(gains)), gains), node.origins
            editor.replace(node.output, rescaled(editor, node, *scaled[x], None))
    return editor.finish()
