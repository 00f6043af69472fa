"""The race's rows: each is a model and its seeded traffic."""

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from benchmarks.onnx_files import deployed, empty_cache, exported, sample_feeds
from benchmarks.streams.traffic import Generation, Pictures, Sentences, Traffic
from benchmarks.workload import Feeds
from testkit.models.sentences import minilm_file

_Size = TypeVar("_Size")

_LENGTHS = range(8, 129)
_SIDES = range(160, 641, 32)
_WARM_UP_SHAPES = 4
_PROMPT_LENGTH = 32
_QUANTIZED_DECODERS = ("smollm2-ort-q4", "smollm2-ort-int8")


@dataclass(frozen=True)
class Counts:
    calls: int = 96
    tokens: int = 36
    first_sights: int = 8


@dataclass(frozen=True)
class Row:
    """No two of its three parts have a shape in common."""

    file: Path
    warm_up: Traffic
    stream: Traffic
    unseen: Traffic
    calibration: Sequence[Feeds] = ()  # Without any, the row has no int8.
    is_checked: bool = True  # Not where each engine may round in its own way.


def _minilm(_: Path, counts: Counts) -> Row:
    return _independent_calls(minilm_file(), partial(Sentences, has_token_types=True), _LENGTHS, counts)


def _distilbert(zoo: Path, counts: Counts) -> Row:
    file = exported(zoo, "distilbert-legacy")
    return _independent_calls(file, partial(Sentences, has_token_types=False), _LENGTHS, counts)


def _detector(name: str, _: Path, counts: Counts) -> Row:
    file = deployed(name)
    [(input_name, sample)] = sample_feeds(file).items()
    margins = [(0, 0), (0, 0), *((0, _SIDES[-1] - side) for side in sample.shape[2:])]
    pictures = partial(Pictures, input_name=input_name, picture=np.pad(sample, margins, "reflect"))
    return _independent_calls(file, pictures, list(itertools.product(_SIDES, _SIDES)), counts)


def _independent_calls(
    file: Path, traffic: Callable[[list[_Size]], Sentences | Pictures], sizes: Sequence[_Size], counts: Counts
) -> Row:
    rng = random.Random(0)
    stream = rng.choices(sizes, k=counts.calls)
    others = [size for size in rng.sample(sizes, len(sizes)) if size not in stream]
    if len(others) < _WARM_UP_SHAPES + counts.first_sights:
        raise SystemExit(f"error: {counts.calls} calls leave too few shapes unseen; ask for fewer")
    warm_up, unseen = traffic(others[:_WARM_UP_SHAPES]), traffic(others[-counts.first_sights :])
    return Row(file, warm_up, traffic(stream), unseen, calibration=list(warm_up.feeds()))


def _decoder(name: str, zoo: Path, counts: Counts) -> Row:
    file = exported(zoo, name)
    cache = empty_cache(file)
    return Row(
        file,
        warm_up=Generation(5, _WARM_UP_SHAPES, cache),
        stream=Generation(_PROMPT_LENGTH, counts.tokens, cache),
        unseen=Generation(_PROMPT_LENGTH + counts.tokens + 1, counts.first_sights - 1, cache),
        is_checked=name not in _QUANTIZED_DECODERS,
    )


SENTENCES_AND_PICTURES: dict[str, Callable[[Path, Counts], Row]] = {
    "minilm": _minilm,
    "distilbert": _distilbert,
    **{name: partial(_detector, name) for name in ("ppocr-v4-det", "yunet-n-dynamic")},
}
ROWS = SENTENCES_AND_PICTURES | {
    name: partial(_decoder, name) for name in ("distilgpt2", "smollm2", *_QUANTIZED_DECODERS)
}
