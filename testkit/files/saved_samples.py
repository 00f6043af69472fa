"""Write the files that pin the newest version of the `.dnnlfuse` format. Never rewrite a released one."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

import dnnlfuse
from dnnlfuse.formats import saved
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized

DATA = Path(__file__).resolve().parents[2] / "tests" / "formats" / "data"


def sample(net: OnnxNet) -> onnx.ModelProto:
    """With declared shapes, an infinite attribute, an overridable `shift`, and two branches."""
    net.graph.input.append(helper.make_tensor_value_info("data", TensorProto.FLOAT, ["batch", 4, 6, None]))
    net.graph.input.append(helper.make_tensor_value_info("negate", TensorProto.BOOL, []))
    net.graph.input.append(helper.make_tensor_value_info("shift", TensorProto.FLOAT, [5]))
    net.graph.initializer.append(helper.make_tensor("shift", TensorProto.FLOAT, [5], [0.5, -1, 0, 1, 2]))
    y = net("Conv", "data", net.random(8, 4, 3, 3, scale=0.2), net.random(8), pads=[1] * 4, name="conv")
    y = net("Flatten", net("GlobalAveragePool", net("Clip", y, 0.25, np.inf)))
    y = net("Add", net("Gemm", y, net.random(8, 5), net.random(5), name="fc"), "shift")

    def branch(op: str) -> onnx.GraphProto:
        node = helper.make_node(op, [y], [op], op.lower())
        return helper.make_graph([node], op, [], [helper.make_empty_tensor_value_info(op)])

    return net.proto(net("If", "negate", then_branch=branch("Neg"), else_branch=branch("Softmax")))


def calls(data: np.ndarray, kind: str) -> list[dict[str, np.ndarray]]:
    """One for each branch, and one that overrides `shift`, which quantizing fixes at its stored value."""
    branches = [{"data": data, "negate": np.array(negate)} for negate in (True, False)]
    return branches if kind == "int8" else [*branches, branches[0] | {"shift": np.arange(5, dtype="f")}]


def main() -> None:
    net, stem = OnnxNet(), f"v{saved.VERSION}"
    proto, data = sample(net), net.rng.standard_normal((2, 4, 6, 6), np.float32)
    model = dnnlfuse.load(proto)
    int8 = dnnlfuse.quantize_net(model, calib_data=calls(data, "int8")).optimize_for("REFERENCE")
    model.save(DATA / f"{stem}-float.dnnlfuse")
    int8.save(DATA / f"{stem}-int8.dnnlfuse")
    np.savez(
        DATA / f"{stem}-answers.npz",
        data=data,
        float=[run_unoptimized(proto, feeds)[0] for feeds in calls(data, "float")],
        int8=[int8(**feeds) for feeds in calls(data, "int8")],
    )


if __name__ == "__main__":
    main()
