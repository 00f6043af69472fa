"""A small ONNX model that says much about itself, and some of it vaguely."""

import numpy as np
import onnx
import onnx.parser

_TEXT = """
<ir_version: 8, opset_import: ["": 17], producer_name: "maker", domain: "zoo", model_version: 3,
 doc_string: "What it does", metadata_props: ["labels": "猫\ndog"]>
scorer (float[batch, 3] x, int64[?] ids, float gain, float[3] w)
    => (float[batch, 3] y, float[rows, columns] z, int64[?] doubled)
    <float[3] w = {1, -2, 3}>
{
    scaled = Mul(x, w)
    y = Mul(scaled, gain)
    z = Relu(y)
    doubled = Add(ids, ids)
}
"""


def described_model() -> onnx.ModelProto:
    return onnx.parser.parse_model(_TEXT)


def described_feeds(batch: int = 2) -> dict[str, np.ndarray]:
    x = np.random.default_rng(batch).standard_normal((batch, 3), np.float32)
    return {"x": x, "ids": np.arange(5), "gain": np.array(2, np.float32)}
