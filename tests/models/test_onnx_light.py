"""The nine networks of onnx's `light` test data give ONNX Runtime's answers."""

import numpy as np
import pytest

import dnnlfuse
from testkit.checks import assert_close, compute_steps, relative_error
from testkit.onnx import light
from testkit.onnx.oracle import run_unoptimized

NETWORKS = pytest.mark.parametrize("name", light.NAMES)


def image_for(model, seed=0):
    """Noise alone would average out, so it lies on patches of colour."""
    rng = np.random.default_rng(seed)
    image = np.kron(rng.normal(0, 2, (1, 3, 4, 4)), np.ones((56, 56))) + rng.standard_normal((1, 3, 224, 224))
    return {model.input_names[0]: image.astype(np.float32)}


@NETWORKS
def test_as_shipped(name):
    model = dnnlfuse.load(light.light_file(name))
    feeds = image_for(model)
    assert_close(model.run(feeds), run_unoptimized(light.light_file(name), feeds))


@NETWORKS
def test_with_seeded_weights(name):
    proto = light.seeded_logits(name)
    model = dnnlfuse.load(proto)
    feeds = image_for(model)
    [found], [other] = model.run(feeds), model.run(image_for(model, seed=1))

    assert np.isfinite(found).all()
    assert relative_error(other, found) > 0.01, "the answer depends too little on the image to prove anything"
    assert_close([found], run_unoptimized(proto, feeds))
    assert [step for step in compute_steps(model, feeds) if step["engine"] == "numpy"] == []
