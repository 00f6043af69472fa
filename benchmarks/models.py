"""Models as workloads, exported once and then kept."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.workload import Feeds, Precision, Workload
from testkit.models import sentences, zoo

CACHE = Path(__file__).resolve().parents[1] / ".cache" / "models"
MINILM_TOKENS = 128
CALIBRATION_BATCHES = 2  # Ranges do not change the speed, so a few will do.


def zoo_workload(name: str, batch: int, precision: Precision, threads: int, *, with_onnx: bool) -> Workload:
    seeds = range(1, 1 + CALIBRATION_BATCHES) if precision == "int8" else ()
    checkpoint = cached_checkpoint(name, zoo.export)
    return Workload(
        feeds=zoo.seeded_feeds(name, batch),
        threads=threads,
        checkpoint=checkpoint,
        onnx_file=cached_onnx_file(checkpoint, zoo.input_shape(name, batch)) if with_onnx else None,
        precision=precision,
        calibration=[zoo.seeded_feeds(name, batch, seed) for seed in seeds],
    )


def minilm_workload(batch: int, precision: Precision, threads: int) -> Workload:
    def feeds(seed: int) -> Feeds:
        ids = np.random.default_rng(seed).integers(1000, 30000, (batch, MINILM_TOKENS))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    calibration = [feeds(seed) for seed in range(1, 1 + CALIBRATION_BATCHES)]
    return Workload(feeds(0), threads, None, sentences.minilm_file(), precision, calibration)


def cached_checkpoint(name: str, export: Callable[[str, Path], Path]) -> Path:
    folder = CACHE / name
    if not folder.exists():
        with _staged(folder) as draft:
            export(name, draft)
    return folder / name


def cached_onnx_file(checkpoint: Path, input_shape: tuple[int, ...]) -> Path:
    """There is a file for each batch size, since static shapes let a runtime optimize the most."""
    from testkit.onnx.export import export_onnx  # A race of checkpoint readers needs no onnx.

    file = checkpoint.with_name(f"{checkpoint.name}-batch{input_shape[0]}.onnx")
    if not file.exists():
        with _staged(file) as draft:
            export_onnx(checkpoint, [input_shape], draft)
    return file


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """Yield a path that becomes `target` on success, so that an interrupted export is never reused."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        draft.rename(target)
