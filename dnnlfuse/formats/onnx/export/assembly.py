"""From ONNX nodes to a checked model, and from that to files."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from dnnlfuse.errors import UnsupportedError
from dnnlfuse.formats.files import write_atomically
from dnnlfuse.formats.onnx.export.writer import Writer, element_type
from dnnlfuse.graph import Value
from dnnlfuse.graph.description import Metadata

LARGEST_FILE = 2**31 - 2**24  # Protobuf's limit, less room for the tensors' headers.
_SMALL_BYTES = 1024  # Shape inference reads tensors such as shapes and axes, which are smaller.
_PAGE = 4096


def assemble(
    out: Writer,
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
    metadata: Metadata,
) -> tuple[onnx.ModelProto, dict[str, Value]]:
    """The model without its large weights, and those by name."""
    needed = {output.name for output in outputs}
    nodes = _live(out.written, needed, domains := set[str]())
    stored = {name: value for name, value in out.stored.items() if name in needed}
    large = {name: value for name, value in stored.items() if value.type.nbytes > _SMALL_BYTES}
    small = [numpy_helper.from_array(x.array(), name) for name, x in stored.items() if name not in large]
    stand_ins = [
        helper.make_tensor_value_info(name, element_type(x.dtype), x.shape) for name, x in large.items()
    ]
    standard = helper.make_opsetid("", out.opset)
    model = helper.make_model(
        helper.make_graph(
            nodes,
            metadata.graph_name or "dnnlfuse",
            [*inputs, *stand_ins],
            outputs,
            small,
            metadata.graph_description,
        ),
        opset_imports=[standard, *(helper.make_opsetid(name, 1) for name in domains - {""})],
        ir_version=helper.find_min_ir_version_for([standard]),
        producer_name="dnnlfuse",
        domain=metadata.domain,
        doc_string=metadata.description,
        model_version=metadata.version,
    )
    helper.set_model_props(model, dict(metadata.custom_metadata_map))
    model = _with_inferred_outputs(model)
    del model.graph.input[len(inputs) :]
    return model, large


def _live(written: Sequence[onnx.NodeProto], needed: set[str], domains: set[str]) -> list[onnx.NodeProto]:
    """Those that the `needed` tensors depend on. Adds to that what they read, and to `domains` theirs."""
    nodes = []
    for node in reversed(written):
        if not needed.isdisjoint(node.output):
            nodes.append(node)
            needed.update(node.input)
            domains.add(node.domain)
            for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
                needed.update(output.name for output in body.output)
                kept = list(map(copy.deepcopy, _live(body.node, needed, domains)))
                del body.node[:]
                body.node.extend(kept)
    return nodes[::-1]


def _with_inferred_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        raise UnsupportedError(
            f"ONNX cannot express this model: {str(error).splitlines()[0]}. Save a .dnnlfuse file instead."
        ) from error
    del model.graph.value_info[:]
    return model


def write_file(path: Path, model: onnx.ModelProto, weights: Mapping[str, Value]) -> None:
    if model.ByteSize() + sum(x.type.nbytes for x in weights.values()) > LARGEST_FILE:
        _write_external(path, model, weights)
    else:
        for name, x in weights.items():
            model.graph.initializer.append(numpy_helper.from_array(x.array(), name))
    write_atomically(path, [model.SerializeToString()])


def _write_external(path: Path, model: onnx.ModelProto, weights: Mapping[str, Value]) -> None:
    """The data's file is named by its content, so an older model keeps its own until it is replaced."""

    def pieces() -> Iterator[bytes]:
        for x in weights.values():
            yield x.array().tobytes()
            yield bytes(-x.type.nbytes % _PAGE)

    digest, offset = hashlib.sha256(), 0
    for piece in pieces():
        digest.update(piece)
    location = f"{path.name}.{digest.hexdigest()[:12]}.data"
    write_atomically(path.with_name(location), pieces())
    for name, x in weights.items():
        tensor = model.graph.initializer.add(name=name, data_type=element_type(x.dtype), dims=x.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": offset, "length": x.type.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        offset += x.type.nbytes + -x.type.nbytes % _PAGE
