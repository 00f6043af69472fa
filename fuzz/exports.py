"""Saves models as ONNX, and compares each file in unoptimized ONNX Runtime with our own answers.

python -m fuzz.exports [PATTERN ...]

A pattern is a regular expression for the start of a name, such as `models/`, `deployed/`, `hub/` or `nodes/`.
"""

import argparse
import copy
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import dnnlfuse
from dnnlfuse.graph.queries import traits_of
from dnnlfuse.model import program_of
from testkit.checks import SHARED, Feeds, assert_close, read_case
from testkit.models.published import Published, published
from testkit.onnx.oracle import run_unoptimized, unoptimized_session
from testkit.onnx.round_trip import assert_file_answers, at_other_sizes, input_sizes, shapes_of

HUB = Path(__file__).resolve().parents[1] / ".cache/models/hub"


class Source(NamedTuple):
    model: dnnlfuse.Model
    feeds: Feeds
    original: onnx.ModelProto | Path | None = None


def _checkpoint(entry: Published) -> Source:
    return Source(dnnlfuse.load(entry.symbol, entry.params()), entry.feeds())


def _folder(folder: Path) -> Source:
    path, feeds, _ = read_case(folder)
    return Source(dnnlfuse.load(path), feeds, path)


def _node_case(proto: onnx.ModelProto, inputs: Sequence, is_free: bool) -> Source:
    """With free sizes, short vectors after the data are stored, as a model has its axes and shapes."""
    proto, feeds = copy.deepcopy(proto), {}
    for at, (declared, given) in enumerate(zip(list(proto.graph.input), inputs, strict=True)):
        array = onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else given
        if not isinstance(array, np.ndarray | np.generic):
            raise dnnlfuse.UnsupportedError("a feed is no tensor")
        if is_free and at and array.ndim < 2 and array.size <= 16:
            proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), declared.name))
            proto.graph.input.remove(declared)
        else:
            feeds[declared.name] = np.asarray(array)
    for declared in (*proto.graph.input, *proto.graph.output) if is_free else ():
        for size in declared.type.tensor_type.shape.dim:
            size.Clear()
    return Source(dnnlfuse.load(proto, backend="REFERENCE"), feeds, proto)


def sources(with_nodes: bool) -> Iterator[tuple[str, Callable[[], Source]]]:
    for entry in published().values():
        if entry.runs_in_mxnet:
            yield f"models/{entry.name}", partial(_checkpoint, entry)
    for parent in (SHARED / "deployed", HUB, SHARED / "cases", *sorted(SHARED.glob("faults/*"))):
        for recorded in sorted(parent.glob("*/io.npz")):
            yield f"{parent.name}/{recorded.parent.name}", partial(_folder, recorded.parent)
    if with_nodes:
        from onnx.backend.test.case.node import collect_testcases

        for case in collect_testcases(None):
            for kind in ("fixed", "free"):
                source = partial(_node_case, case.model, case.data_sets[0][0], kind == "free")
                yield f"nodes/{kind}/{case.name}", source


def _agree(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> bool:
    try:
        for output, wanted in zip(found, expected, strict=True):
            assert output.dtype == wanted.dtype
            assert_close([output], [wanted], 1e-2 if wanted.dtype == np.float16 else 1e-4)
    except AssertionError:
        return False
    return True


def _agree_in_some_order(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> bool:
    """Of a detector, whose outputs are (image, box, ...). Rounding reorders boxes that all but tie."""
    if len({x.shape[:2] for x in (*found, *expected)}) > 1 or expected[0].ndim < 3:
        return False
    pairs = list(zip(found, expected, strict=True))
    theirs, ours = (
        np.concatenate(
            [pair[side].reshape(*pair[1].shape[:2], -1) / np.abs(pair[1]).max() for pair in pairs], -1
        )
        for side in (0, 1)
    )
    for rows, wanted in zip(theirs, ours, strict=True):
        for row in rows:
            gaps = np.abs(wanted - row).max(1)
            if not gaps.min() <= 1e-4:
                return False
            wanted = np.delete(wanted, gaps.argmin(), 0)
    return True


def _draws(model: dnnlfuse.Model) -> bool:
    return any(traits_of(node).is_random for node in program_of(model).graph.nodes)


def _verdict(source: Source, path: Path, all_feeds: Sequence[Feeds]) -> str:
    """If ONNX Runtime differs from us, or fails, the export is at fault unless the source fares alike."""
    verdict, session = "right", None
    for feeds in all_feeds:
        try:
            session = session or unoptimized_session(path)
            found = session.run(None, dict(feeds))
        except Exception:
            if source.original is None or _runs(source.original, feeds):
                raise
            if feeds is all_feeds[0]:
                return "ONNX Runtime cannot run the source either"
            continue
        if _agree(found, expected := source.model.run(feeds)):
            continue
        if _draws(source.model):
            assert [(x.dtype, x.ndim) for x in found] == [(x.dtype, x.ndim) for x in expected]
            verdict = "runs, and draws other numbers"
        elif source.original is not None and _agree(found, run_unoptimized(source.original, feeds)):
            verdict = "as the source in ONNX Runtime"
        elif _agree_in_some_order(found, expected):
            verdict = "the same rows in another order"
        else:
            assert_close(found, expected)
            raise AssertionError("the types differ")
    return verdict


def _runs(original: onnx.ModelProto | Path, feeds: Feeds) -> bool:
    try:
        run_unoptimized(original, feeds)
    except Exception:
        return False
    return True


def _is_chaotic(source: Source) -> bool:
    """It quantizes as it runs, and the last bit of its feeds moves ONNX Runtime's answer by a tenth."""
    if not isinstance(source.original, Path) or not _edges_of_layers(onnx.load(source.original)):
        return False
    session, feeds = unoptimized_session(source.original), dict(source.feeds)
    nudged = {name: np.nextafter(x, x * 2) if x.dtype.kind == "f" else x for name, x in feeds.items()}
    return any(
        moved.shape != usual.shape or np.abs(moved - usual).max() > 0.1 * np.abs(usual).max()
        for moved, usual in zip(session.run(None, nudged), session.run(None, feeds), strict=True)
    )


def _edges_of_layers(proto: onnx.ModelProto) -> set[str]:
    return {node.input[0] for node in proto.graph.node if node.op_type == "DynamicQuantizeLinear"}


def _on_codes(x: np.ndarray) -> np.ndarray:
    """As dynamic quantization rounds it. No element then lies halfway, where either code would be right."""
    step = (x.max(initial=0) - x.min(initial=0)) / 255
    return np.rint(x / step) * step if step else x


def _in_layers(source: Source) -> Source:
    """Cut wherever rounding is magnified. Each piece is fed what ONNX Runtime gives it in the source."""
    assert isinstance(source.original, Path)
    proto = onnx.load(source.original)
    graph, quantized = proto.graph, _edges_of_layers(proto)
    phases = {node.input[0] for node in graph.node if node.op_type == "Sin"}
    spectra = {node.output[0] for node in graph.node if node.op_type == "STFT"}
    cuts = sorted((quantized | phases | spectra) & {name for node in graph.node for name in node.output})
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, cuts))
    found = dict(zip(cuts, run_unoptimized(proto, source.feeds)[-len(cuts) :], strict=True))
    for node in graph.node:
        node.input[:] = [f"{name}:fed" if name in found else name for name in node.input]
    feeds = {f"{name}:fed": _on_codes(x) if name in quantized else x for name, x in found.items()}
    for name, x in feeds.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    return Source(dnnlfuse.load(proto), {**source.feeds, **feeds})


def _check_in_layers(source: Source, path: Path) -> tuple[str, str]:
    """Two answers of a chaotic model tell nothing. Its pieces are held to the usual tolerance."""
    model, feeds, _ = _in_layers(source)
    model.save(path)
    assert_file_answers(model, path, [feeds])
    return "chaotic, and right layer by layer", f"in {len(model.output_names)} pieces, at 1 size"


def check(make: Callable[[], Source], path: Path) -> tuple[str, str]:
    """A verdict, and its details."""
    try:
        source = make()
        model, feeds = source.model, {name: source.feeds[name] for name in source.model.input_names}
        model.run(feeds)
    except dnnlfuse.UnsupportedError as refusal:
        return "not loaded", str(refusal)
    try:
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            model.save(path, shapes=shapes_of(model, feeds))
    except dnnlfuse.UnsupportedError as refusal:
        return "refused", str(refusal)
    onnx.checker.check_model(path, full_check=True)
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
    try:
        verdict = _verdict(source, path, [feeds, *others])
    except AssertionError:
        if not _is_chaotic(source):
            raise
        return _check_in_layers(source, path)
    if fixed := [str(each.message) for each in warned if "fixed sizes" in str(each.message)]:
        return f"{verdict}, with sizes fixed", fixed[0]
    return verdict, f"at {1 + len(others)} size(s)"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="by default all")
    patterns, counts = parser.parse_args().patterns, Counter[tuple[str, str]]()
    warnings.simplefilter("ignore")  # Making ONNX's cases overflows on purpose.
    for name, make in sources(not patterns or any(each.startswith("nodes") for each in patterns)):
        if not re.match("|".join(patterns), name):
            continue
        try:
            with tempfile.TemporaryDirectory() as folder:
                verdict, details = check(make, Path(folder, "model.onnx"))
        except Exception as error:
            verdict, details = "FAILED", f"{type(error).__name__}: {error}"
        counts[name.rpartition("/")[0], verdict] += 1
        if not (name.startswith("nodes") and verdict in ("right", "not loaded")):
            print(f"{name}: {verdict}: {' '.join(details.split()):.300}", flush=True)
    for (group, verdict), count in sorted(counts.items()):
        print(f"{group:<12}{count:>6}  {verdict}")
    return int(any(verdict == "FAILED" for _, verdict in counts))


if __name__ == "__main__":
    sys.exit(main())
