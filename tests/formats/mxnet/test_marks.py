"""Reading the symbols that the backend's quantizer wrote. tests/mxnet/scenario_files.py writes new ones."""

import json
import warnings
import zipfile
from types import SimpleNamespace

import pytest

import dnnlfuse
from dnnlfuse.formats.mxnet.marks import OPERATOR_KEY
from dnnlfuse.model import program_of
from testkit.files.saved_samples import DATA

with zipfile.ZipFile(DATA / "int8-symbols.zip") as archive:  # Never rewrite what a release wrote.
    KEPT = {name: archive.read(name) for name in archive.namelist()}


def operators_in(document):
    model = dnnlfuse.load(SimpleNamespace(tojson=lambda: json.dumps(document)), {})
    return [node.op for node in program_of(model).graph.nodes]


@pytest.mark.parametrize("name", KEPT)
def test_every_spelling_is_still_recognised(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        operators = operators_in(json.loads(KEPT[name]))
    assert {"dequantize", "dequantize_blocks"} & set(operators) and "round_half_down" not in operators


@pytest.mark.parametrize(
    "mark",
    ["", "[]", '{"op": "absent", "attrs": {}, "operands": []}', '{"op": "fc", "attrs": 3, "operands": [1]}'],
)
def test_a_damaged_mark_is_not_believed(mark):
    document = json.loads(KEPT["residual-symbol.json"])
    rounding = [node["attrs"] for node in document["nodes"] if '"quantize"' in str(node.get("attrs"))]
    for attrs in rounding:
        attrs[OPERATOR_KEY] = mark
    with pytest.warns(UserWarning, match="after it was quantized") as caught:
        assert operators_in(document).count("round_half_down") == len(rounding) > 0
    assert len(caught) == 1
