"""ONNX models from outside the project. Each has a folder, with `model.onnx` and one call in `io.npz`."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.models import CACHE
from benchmarks.workload import Feeds, Precision, Workload
from testkit.checks import SHARED

DEPLOYED = (
    *("ppocr-v4-det", "ppocr-v4-rec", "ppocr-cls", "yunet-s-320", "ultraface-rfb-320", "fastestdet"),
    *("openseeface-landmarks", "silero-vad", "faster-whisper-vad", "gtcrn", "basic-pitch"),
)
JUDGED_IN_INT8 = (
    *("ppocr-v4-det", "ppocr-v4-rec", "yunet-n-dynamic", "yunet-s-320", "fastestdet", "ultraface-rfb-320"),
    *("openseeface-landmarks", "faster-whisper-vad", "basic-pitch"),
)
_FIRST_WITH_UNLISTED_WEIGHTS = 4
DYNAMIC_INT8 = "distilbert-ort-int8"
HUB = (
    *("distilbert-legacy", DYNAMIC_INT8, "dinov2-small", "efficientnet-b0", "segformer-b0"),
    "whisper-tiny-encoder",
)


class MissingModelError(Exception):
    """The message says how to get the model."""


def add_zoo_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--zoo", type=Path, default=CACHE / "hub", help="the folder of exported models")


def deployed(name: str) -> Path:
    if not (file := SHARED / "deployed" / name / "model.onnx").exists():
        raise MissingModelError(f"there is no {file}")
    return file


def exported(zoo: Path, name: str) -> Path:
    if not (zoo / name / "io.npz").exists():  # It is written last.
        raise MissingModelError(f"make its model with `python ../shared/hub/export.py {zoo} {name}`")
    return zoo / name / "model.onnx"


def with_constant_weights(file: Path) -> Path:
    """The file or, if it lists its weights as inputs, a copy that does not. That would slow ONNX Runtime."""
    import onnx

    model = onnx.load(file)
    stored = {tensor.name for tensor in model.graph.initializer}
    if len(fed := [item for item in model.graph.input if item.name not in stored]) == len(model.graph.input):
        return file
    del model.graph.input[:]
    model.graph.input.extend(fed)
    model.ir_version = max(model.ir_version, _FIRST_WITH_UNLISTED_WEIGHTS)
    CACHE.mkdir(parents=True, exist_ok=True)
    onnx.save(model, copy := CACHE / f"{file.parent.name}.onnx")
    return copy


def sample_workload(file: Path, precision: Precision, threads: int) -> Workload:
    """int8 is calibrated on the calls beside the file, or else on the sample itself."""
    feeds, has_calls = sample_feeds(file), file.with_name("calibration.npz").exists()
    calibration = recorded_calls(file, "calibration") if has_calls else [feeds]
    return Workload(feeds, threads, None, with_constant_weights(file), precision, calibration)


def recorded_calls(model_file: Path, part: str) -> list[Feeds]:
    with np.load(model_file.with_name(f"{part}.npz")) as arrays:
        return [dict(zip(arrays, call, strict=True)) for call in zip(*arrays.values(), strict=True)]


def sample_feeds(model_file: Path) -> Feeds:
    with np.load(model_file.with_name("io.npz")) as arrays:
        return {key.removeprefix("in:"): arrays[key] for key in arrays if key.startswith("in:")}


def empty_cache(decoder_file: Path) -> Feeds:
    feeds = sample_feeds(decoder_file)
    return {key: feed[:, :, :0].copy() for key, feed in feeds.items() if key.startswith("past")}
