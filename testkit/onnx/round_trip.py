"""Saving a model as ONNX, and holding the file to our own answers in unoptimized ONNX Runtime."""

import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

import dnnlfuse
from dnnlfuse.graph import TensorType
from dnnlfuse.graph.declared import specialize_as_declared
from dnnlfuse.model import program_of
from testkit.checks import Feeds, assert_close
from testkit.onnx.oracle import unoptimized_session


def input_sizes(path: Path) -> list[list[int | str]]:
    return [
        [size.dim_param or size.dim_value for size in declared.type.tensor_type.shape.dim]
        for declared in onnx.load(path, load_external_data=False).graph.input
    ]


def assert_file_answers(
    model: dnnlfuse.Model, path: Path, all_feeds: Sequence[Feeds], tolerance: float = 1e-4
) -> None:
    onnx.checker.check_model(path, full_check=True)
    session = unoptimized_session(path)
    for feeds in all_feeds:
        expected = model.run(feeds)
        found = session.run(None, {name: feeds[name] for name in model.input_names})
        assert [output.dtype for output in found] == [output.dtype for output in expected]
        for output, wanted in zip(found, expected, strict=True):
            assert_close([output], [wanted], 1e-2 if wanted.dtype == np.float16 else tolerance)


def assert_round_trip(model: dnnlfuse.Model, *all_feeds: Feeds) -> None:
    """One file serves all these calls, and saving it warns of nothing."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("error", ".*only for fixed sizes")
        model.save(path := Path(folder, "model.onnx"), shapes=shapes_of(model, all_feeds[0]))
        assert_file_answers(model, path, all_feeds)


def shapes_of(model: dnnlfuse.Model, feeds: Feeds) -> dict[str, tuple[int, ...]]:
    return {name: feeds[name].shape for name in model.input_names}


def at_other_sizes(model: dnnlfuse.Model, feeds: Feeds, most: int = 3) -> Iterator[dict[str, np.ndarray]]:
    """Calls that the model answers, with one of the feeds' sizes doubled: everywhere, or on one axis."""
    graph = program_of(model).graph
    places = [(axis, size) for feed in feeds.values() for axis, size in enumerate(feed.shape) if size]
    choices = [{place} for place in places] + [{p for p in places if p[1] == size} for _, size in places]
    for chosen in dict.fromkeys(map(frozenset, choices)):
        grown = dict(feeds)
        for axis, size in chosen:
            for name, feed in feeds.items():
                if feed.shape[axis : axis + 1] == (size,):
                    grown[name] = np.concatenate([grown[name], np.flip(grown[name])], axis)
        try:  # Typing comes first, since a call that fails searches long for advice.
            specialize_as_declared(graph, [TensorType(grown[x.name].shape, x.dtype) for x in graph.inputs])
            model.run(grown)
        except dnnlfuse.Error:
            continue
        yield grown
        if not (most := most - 1):
            return
