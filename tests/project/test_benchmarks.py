"""The benchmarks are too slow to run here, but each must at least start, and count rightly."""

import numpy as np
import pytest

from benchmarks import onnx_files
from benchmarks.agreement import stream_difference
from benchmarks.programs.__main__ import difference
from benchmarks.streams.report import first_sight_ratios
from benchmarks.streams.traffic import Generation
from benchmarks.streams.worker import Record, Sight
from testkit.graphs.serving import run_python


@pytest.mark.parametrize(
    "name",
    [
        "accuracy",
        "gluon",
        "neighbour",
        "programs",
        "published",
        "race",
        "scaling",
        "soak",
        "startup",
        "streams",
        "vocoder",
    ],
)
def test_each_prints_its_usage(name):
    assert run_python("-m", f"benchmarks.{name}", "--help").startswith(f"usage: python -m benchmarks.{name}")


def test_a_generation_feeds_back_its_token_and_its_cache():
    calls = []

    def run(feeds):
        calls.append(feeds)
        return [np.eye(9)[feeds["position_ids"]], np.append(feeds["past"], feeds["position_ids"])]

    tokens = [token.item() for token, _ in Generation(3, 2, {"past": np.zeros(0)}).play(run)]
    assert tokens == [2, 3, 4]
    assert {name: feed.tolist() for name, feed in calls[-1].items()} == {
        "input_ids": [[3]],
        "attention_mask": [[1] * 5],
        "position_ids": [[4]],
        "past": [0, 1, 2, 3],
    }


@pytest.mark.parametrize(
    ("other", "agrees"), [([40_001.0], True), ([40_100.0], False), ([40_001], False), ([[40_000]], False)]
)
def test_streams_agree_in_shapes_and_tokens_exactly_and_in_floats_nearly(other, agrees):
    other = np.array(other)
    assert (stream_difference([[other]], [[np.array([40_000], other.dtype)]]) is None) == agrees


@pytest.mark.parametrize(
    ("other", "gap"),
    [([("cat", 3, 0.75)], 0.5), ([("dog", 3, 0.5)], np.inf), ([("cat", 4, 0.5)], np.inf), ([], np.inf)],
)
def test_programs_may_differ_in_floats_alone(other, gap):
    assert difference(other, [("cat", 3, 0.5)]) == gap


def test_a_first_sight_takes_each_time_from_its_best_round():
    rounds = [Record(0, sights=[Sight(13, 20)]), Record(0, sights=[Sight(50, 10)])]
    assert first_sight_ratios(rounds) == [1.2]


def test_a_model_that_is_missing_from_the_zoo_says_how_to_make_it(tmp_path):
    with pytest.raises(onnx_files.MissingModelError, match=r"export.py .* dinov2-small"):
        onnx_files.exported(tmp_path, "dinov2-small")
