"""Saves every outside model as ONNX, and compares the file in ONNX Runtime with our own answers.

python -m fuzz.exports [NAME ...]
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import dnnlfuse
from testkit.checks import SHARED, Feeds, read_case
from testkit.models.published import Published, published
from testkit.onnx.round_trip import assert_file_answers, at_other_sizes, input_sizes, shapes_of

HUB = Path(__file__).resolve().parents[1] / ".cache/models/hub"
Source = Callable[[], tuple[dnnlfuse.Model, Feeds]]


def _checkpoint(entry: Published) -> tuple[dnnlfuse.Model, Feeds]:
    return dnnlfuse.load(entry.symbol, entry.params()), entry.feeds()


def _folder(folder: Path) -> tuple[dnnlfuse.Model, Feeds]:
    path, feeds, _ = read_case(folder)
    return dnnlfuse.load(path), feeds


def sources() -> Iterator[tuple[str, Source]]:
    for entry in published().values():
        if entry.runs_in_mxnet:
            yield f"models/{entry.name}", partial(_checkpoint, entry)
    for parent in (SHARED / "deployed", HUB):
        for recorded in sorted(parent.glob("*/io.npz")):
            yield f"{parent.name}/{recorded.parent.name}", partial(_folder, recorded.parent)


def check(source: Source) -> str:
    model, feeds = source()
    feeds = {name: feeds[name] for name in model.input_names}
    with tempfile.TemporaryDirectory() as folder:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*only for fixed sizes")
            model.save(path := Path(folder, "model.onnx"), shapes=shapes_of(model, feeds))
        declared = dict(zip(model.input_names, input_sizes(path), strict=True))
        others = [
            other
            for other in at_other_sizes(model, feeds)
            # We run any batch of a model that declares a fixed one. Its file keeps what is declared.
            if all(
                isinstance(stated, str) or stated == size
                for name, feed in other.items()
                for stated, size in zip(declared[name], feed.shape, strict=True)
            )
        ]
        assert_file_answers(model, path, [feeds, *others])
    return f"right at {1 + len(others)} size(s)"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the models' names; by default all")
    names, failures = parser.parse_args().names or [""], 0
    for name, source in sources():
        if any(part in name for part in names):
            try:
                verdict = check(source)
            except Exception as error:
                verdict = f"FAILED: {type(error).__name__}: {' '.join(str(error).split()):.400}"
                failures += 1
            print(f"{name:<40}{verdict}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
