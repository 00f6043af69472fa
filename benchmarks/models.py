"""The zoo's models as workloads, exported once and then kept."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.workload import Precision, Workload
from testkit import zoo

CACHE = Path(__file__).resolve().parents[1] / ".cache" / "models"
CALIBRATION_BATCHES = 2  # Ranges do not change the speed, so a few will do.


def zoo_workload(name: str, batch: int, precision: Precision, threads: int, *, with_onnx: bool) -> Workload:
    seeds = range(1, 1 + CALIBRATION_BATCHES) if precision == "int8" else ()
    return Workload(
        feeds=zoo.seeded_feeds(name, batch),
        threads=threads,
        checkpoint=cached_checkpoint(name),
        onnx_file=cached_onnx_file(name, batch) if with_onnx else None,
        precision=precision,
        calibration=[zoo.seeded_feeds(name, batch, seed) for seed in seeds],
    )


def cached_checkpoint(name: str) -> Path:
    folder = CACHE / name
    if not folder.exists():
        with _staged(folder) as draft:
            zoo.export(name, draft)
    return folder / name


def cached_onnx_file(name: str, batch: int) -> Path:
    """There is a file for each batch size, since static shapes let a runtime optimize the most."""
    from benchmarks.onnx_export import export_onnx  # A race of checkpoint readers needs no onnx.

    checkpoint = cached_checkpoint(name)
    file = checkpoint.with_name(f"{name}-batch{batch}.onnx")
    if not file.exists():
        with _staged(file) as draft:
            export_onnx(checkpoint, [zoo.input_shape(name, batch)], draft)
    return file


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """Yield a path that becomes `target` on success, so that an interrupted export is never reused."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        draft.rename(target)
