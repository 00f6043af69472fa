import pytest

from testkit.mxnet.operators import check_operator, normal

X = normal(2, 16, 6, 8)
VECTORS = list(normal(2, 16))
LSTM = [normal(5, 2, 8), normal(4 * 8 * 18) / 3, *normal(2, 1, 2, 8)]


@pytest.mark.parametrize(
    ("kernel", "op", "operands", "attrs"),
    [
        ("deconv", "Deconvolution", [X, normal(16, 16, 2, 2)], {"kernel": (2, 2), "num_filter": 16}),
        ("resample", "UpSampling", [X], {"scale": 2, "sample_type": "nearest"}),
        ("resample", "_contrib_BilinearResize2D", [X], {"height": 12, "width": 16, "align_corners": False}),
        ("pool", "_contrib_AdaptiveAvgPooling2D", [X], {"output_size": 2}),
        ("lrn", "LRN", [X], {"nsize": 5}),
        ("layer_norm", "LayerNorm", [X, *VECTORS], {"axis": 1}),
        ("layer_norm", "InstanceNorm", [X, *VECTORS], {}),
        ("layer_norm", "GroupNorm", [X, *normal(2, 4)], {"num_groups": 4}),
        ("rnn", "RNN", LSTM, {"mode": "lstm", "num_layers": 1, "state_size": 8}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_they_run_on_onednn(monkeypatch, kernel, op, operands, attrs):
    monkeypatch.setenv("DNNLFUSE_NATIVE", "0")
    model = check_operator(op, *operands, stored=len(operands) - 1, **attrs)
    steps = model.explain({"input0": operands[0].shape}).to_dict()["steps"]
    assert (kernel, "onednn") in [(step["op"], step["engine"]) for step in steps]
    assert "numpy" not in [step["engine"] for step in steps]
