"""Load a symbol file into real MXNet, ready for inference."""

import json
from pathlib import Path
from typing import Any

from testkit.mxnet.shim import import_mxnet

_LOSS_HEADS = {
    "SoftmaxOutput",
    "SVMOutput",
    "LinearRegressionOutput",
    "LogisticRegressionOutput",
    "MAERegressionOutput",
}
_LABEL_PREFIX = "unused_label_"


def load_symbol(symbol: str | Path) -> Any:
    """Return the `mxnet.symbol.Symbol` for a path or for JSON text.

    Each loss head gets a fresh label variable, which `is_label` recognises. Its shape then follows from
    the head, whatever the file called the label and whatever it passed through.
    """
    mx = import_mxnet()
    is_json = isinstance(symbol, str) and symbol.lstrip().startswith("{")
    text = symbol if is_json else Path(symbol).read_text()
    graph = json.loads(mx.sym.load_json(text).tojson())  # The round trip upgrades old files.
    nodes = graph["nodes"]
    for head in [node for node in nodes if node["op"] in _LOSS_HEADS]:
        label_id = len(nodes)
        nodes.append({"op": "null", "name": f"{_LABEL_PREFIX}{label_id}", "inputs": []})
        head["inputs"][1] = [label_id, 0, 0]
    return mx.sym.load_json(json.dumps(graph))


def is_label(variable: str) -> bool:
    """Tell whether a variable of a loaded symbol is a label, which inference never reads."""
    return variable.startswith(_LABEL_PREFIX)
