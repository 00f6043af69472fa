"""A batch job on Ray Data: calibrate on a part of a dataset, then label all of it in int8.

python -m examples.ray_batch
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

# Ray reads these when it is imported. They keep it on loopback, and stop its usage reports.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import numpy as np
import ray

import dnnlfuse
import dnnlfuse.ray
from dnnlfuse import sym


@contextmanager
def local_ray() -> Iterator[None]:
    """A Ray that talks to no other machine. To use a cluster, call `ray.init()` in place of this."""
    with tempfile.TemporaryDirectory() as home:
        # Without this file, Ray asks the clouds' metadata servers where it runs, even with reports off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        try:
            with mock.patch.dict(os.environ, HOME=home):
                ray.init(
                    address="local",
                    num_cpus=2,
                    resources={"TPU": 0},  # Finding a TPU would lead to a metadata server too.
                    object_store_memory=256 << 20,
                    include_dashboard=False,
                    _node_ip_address="127.0.0.1",
                )
            yield
        finally:
            ray.shutdown()


def classifier(rng: np.random.Generator) -> dnnlfuse.Model:
    """A small network with seeded weights. Yours would come from `dnnlfuse.load("model.onnx")`."""
    x = sym.Convolution(sym.Variable("data"), kernel=(3, 3), num_filter=16, no_bias=True, name="conv")
    x = sym.Pooling(sym.relu(x), kernel=(2, 2), stride=(2, 2))
    x = sym.FullyConnected(x, num_hidden=10, no_bias=True, name="logits")
    shapes = {"conv_weight": (16, 3, 3, 3), "logits_weight": (10, 16 * 7 * 7)}
    return dnnlfuse.load(x, {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()})


def main() -> None:
    rng = np.random.default_rng(0)
    model = classifier(rng)
    images = rng.standard_normal((512, 3, 16, 16), np.float32)
    rows = [{"id": index, "image": image} for index, image in enumerate(images)]
    dataset = ray.data.from_items(rows, override_num_blocks=8)

    small = dnnlfuse.ray.quantize_net(model, dataset, columns={"data": "image"}, num_calib_examples=128)
    print(small.quantization_report)

    results = dataset.map_batches(
        dnnlfuse.ray.Predictor,
        fn_constructor_kwargs={"model": small, "columns": {"data": "image"}, "keep": ["id"]},
        compute=ray.data.ActorPoolStrategy(size=2),
        num_cpus=1,
        batch_size=32,
    )
    labels = {row["id"]: row["logits_output"].argmax() for row in results.iter_rows()}

    expected = model(images).argmax(axis=1)
    agreeing = sum(label == expected[index] for index, label in labels.items())
    print(f"Labelled {len(labels)} images; {agreeing} have the float model's label.")


if __name__ == "__main__":
    with local_ray():
        main()
