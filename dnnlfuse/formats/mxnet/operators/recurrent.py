"""The fused RNN operator."""

from __future__ import annotations

from collections.abc import Sequence

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_CELLS = {"rnn_relu": "relu", "rnn_tanh": "tanh", "lstm": "lstm", "gru": "gru"}


@translates("RNN _npx_rnn")
def rnn(
    build: Builder,
    attrs: Attributes,
    data: Value,
    parameters: Value,
    state: Value,
    state_cell: Value | None = None,
    sequence_length: Value | None = None,
) -> Sequence[Value]:
    attrs.ignore("p", "lstm_state_clip_nan", "pkeep_", "lstm_q_")
    for key in ("projection_size", "lstm_state_clip_min", "lstm_state_clip_max"):
        if key in attrs:
            raise NotImplementedError(f"{key} is not supported")
    cell, has_lengths = attrs.choice("mode", _CELLS), attrs.flag("use_sequence_length")
    has_memory = cell == "lstm"
    further = [value for value in (state_cell, sequence_length) if value]
    if len(further) != has_memory + has_lengths:
        raise ValueError(f"it has {3 + len(further)} inputs, expected {3 + has_memory + has_lengths}")
    inputs = (
        data,
        parameters,
        state,
        further[0] if has_memory else None,
        further[-1] if has_lengths else None,
    )
    layout = {
        "cell": cell,
        "direction": "bidirectional" if attrs.flag("bidirectional") else "forward",
        "layers": attrs.integer("num_layers"),
        "units": attrs.integer("state_size"),
    }
    return build.add("stacked_rnn", inputs, layout, 2 + has_memory if attrs.flag("state_outputs") else 1)
