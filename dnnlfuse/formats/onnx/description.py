"""Reading what an ONNX file says about its outputs and itself."""

from __future__ import annotations

from contextlib import suppress

import onnx

from dnnlfuse.formats.onnx.tensors import input_of
from dnnlfuse.graph.description import Metadata, TensorInfo


def declared_outputs(model: onnx.ModelProto) -> dict[str, TensorInfo]:
    declared = {}
    for output in model.graph.output:
        with suppress(NotImplementedError):  # Graph editors add outputs that have only a name.
            item = input_of(output)
            declared[item.name] = TensorInfo(item.name, item.dtype, item.shape)
    return declared


def metadata_of(model: onnx.ModelProto) -> Metadata:
    return Metadata(
        producer_name=_text(model.producer_name),
        graph_name=_text(model.graph.name),
        domain=_text(model.domain),
        description=_text(model.doc_string),
        graph_description=_text(model.graph.doc_string),
        version=model.model_version,
        custom_metadata_map={_text(entry.key): _text(entry.value) for entry in model.metadata_props},
    )


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field.decode(errors="replace") if isinstance(field, bytes) else field
