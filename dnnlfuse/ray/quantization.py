"""`quantize_net` on data that stays in the cluster."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ray.data import Dataset

from dnnlfuse import quantization
from dnnlfuse.errors import InputError
from dnnlfuse.model import Model
from dnnlfuse.quantization.api import check_counts
from dnnlfuse.quantization.collector import CANNOT_MERGE
from dnnlfuse.ray.batches import ClusterBatches


def quantize_net(
    network: Model,
    calib_data: Dataset,
    *,
    columns: Mapping[str, str] | None = None,
    batch_size: int = 32,
    workers: int | None = None,
    num_cpus: int = 1,
    **options: Any,
) -> Model:
    """As `dnnlfuse.quantize_net`, with every statistic gathered by Ray tasks and merged here.

    Args:
        network: A float model.
        calib_data: A Ray dataset. It is executed once.
        columns: Maps inputs to the columns that feed them. Any other reads the column of its own name.
        batch_size: The rows in a calibration batch.
        workers: The most tasks that share a pass over the data. By default, as many as the cluster holds.
        num_cpus: The CPUs, and so the threads, of each task.
        options: Keywords of `dnnlfuse.quantize_net`, other than `LayerOutputCollector`.
    """
    if not isinstance(calib_data, Dataset):
        raise InputError(
            f"calib_data must be a Ray dataset, not {type(calib_data).__name__}; "
            "dnnlfuse.quantize_net takes arrays and iterables"
        )
    if options.get("LayerOutputCollector") is not None:
        raise InputError(CANNOT_MERGE)
    check_counts(batch_size=batch_size or 0, workers=workers, num_cpus=num_cpus or 0)
    batches = ClusterBatches(calib_data, columns, batch_size, workers, num_cpus)
    return quantization.quantize_net(network, calib_data=batches, **options)
