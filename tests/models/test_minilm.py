"""A trained sentence encoder on real sentences: in float, from its quantized file, and quantized here."""

import re

import numpy as np
import onnx
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

import dnnlfuse
from testkit.checks import assert_close, compute_steps
from testkit.models.sentences import embeddings, minilm_file, sentences, tokenized
from testkit.onnx.oracle import run_unoptimized

LAYERS = 6


@pytest.fixture(scope="module", autouse=True)
def _downloads():
    try:
        minilm_file(), minilm_file(quantized=True), tokenized(["Hello."])
    except LocalEntryNotFoundError as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")


@pytest.fixture(scope="module")
def model():
    return dnnlfuse.load(minilm_file())


def cosines(found, expected, feeds):
    return (embeddings(found, feeds) * embeddings(expected, feeds)).sum(axis=1)


def encoder_steps(model, feeds):
    return [step for step in compute_steps(model, feeds) if "/encoder/" in "".join(step["nodes"])]


def int8_layers(model, feeds):
    return [step for step in compute_steps(model, feeds) if (step["op"], step["precision"]) == ("fc", "int8")]


@pytest.mark.parametrize(
    "texts",
    [["Yes"], sentences()[:1], sentences()[1:4], sentences()[4:21], [" ".join(sentences()[:6]), "No."]],
    ids=["one word", "one sentence", "three", "seventeen", "long and short"],
)
def test_float_at_any_batch_and_length(model, texts):
    feeds = tokenized(texts)
    assert feeds["attention_mask"].all() == (len(texts) == 1)
    assert_close(model.run(feeds), run_unoptimized(minilm_file(), feeds))

    layer = ["fc", "attention", "fc", "layer_norm", "fc", "fc", "layer_norm"]
    steps = compute_steps(model, feeds)
    encoder = steps[steps.index(encoder_steps(model, feeds)[0]) :]
    assert [step["op"] for step in encoder] == layer * LAYERS
    assert [step for step in steps if step["engine"] == "numpy"] == []


def test_the_quantized_file_gives_the_same_embeddings(model):
    """Ties between codes fall by chance and then grow, so the yardstick is what int8 itself costs."""
    feeds, small = tokenized(sentences()[:8]), dnnlfuse.load(minilm_file(quantized=True))
    [found], [expected] = small.run(feeds), run_unoptimized(minilm_file(quantized=True), feeds)
    cost_of_int8 = 1 - cosines(model.run(feeds)[0], expected, feeds).mean()
    assert 1 - cosines(found, expected, feeds).mean() < cost_of_int8 / 2
    assert len(int8_layers(small, feeds)) == 4 * LAYERS


def without_ties(array):
    """Each value moves onto its code. The extremes stay, and so the scale does."""
    low, high = min(array.min(), 0), max(array.max(), 0)
    step = (high - low) / 255
    on_codes = np.rint(array / step) * step
    inner = np.where((low < on_codes) & (on_codes < high), on_codes, 0)
    return np.where((array == low) | (array == high), array, inner).astype(np.float32)


def test_each_layer_of_the_quantized_file_gives_the_same_answer():
    """One code that rounds the other way moves many more in later layers. So each gets the oracle's input."""
    proto, feeds = onnx.load(minilm_file(quantized=True)), tokenized(sentences()[:4])
    quantized = {node.input[0] for node in proto.graph.node if node.op_type == "DynamicQuantizeLinear"}
    attended = {node.output[0] for node in proto.graph.node if re.search("(query|key|value)/Add$", node.name)}
    borders = sorted(quantized | attended)
    assert len(borders) == 7 * LAYERS
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, borders))
    expected = run_unoptimized(proto, feeds)

    for node in proto.graph.node:
        node.input[:] = [f"fed {name}" if name in borders else name for name in node.input]
    for name, array in zip(borders, expected[1:], strict=True):
        proto.graph.input.append(onnx.helper.make_tensor_value_info(f"fed {name}", 1, array.shape))
        feeds[f"fed {name}"] = without_ties(array) if name in quantized else array
    for found, wanted in zip(dnnlfuse.load(proto).run(feeds), run_unoptimized(proto, feeds), strict=True):
        by_token = np.linalg.norm(found - wanted, axis=2) / np.linalg.norm(wanted, axis=2)
        assert by_token.max() < 1e-5


def test_quantized_here_it_keeps_the_embeddings_of_other_sentences(model):
    calibration, feeds = tokenized(sentences()[:16]), tokenized(sentences()[16:64])
    small = dnnlfuse.quantize_net(model, calib_data=[calibration])
    assert len(int8_layers(small, feeds)) == 4 * LAYERS
    assert cosines(small.run(feeds)[0], model.run(feeds)[0], feeds).mean() >= 0.99
