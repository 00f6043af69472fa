"""The batches that `--calib` stands for, read one at a time."""

from __future__ import annotations

import itertools
import os
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from dnnlfuse.cli import array_files, images
from dnnlfuse.cli.arguments import feeds_in, given_shapes, named_path
from dnnlfuse.cli.console import tell, with_progress
from dnnlfuse.cli.feed_files import Contents, Source, read_source, unused_arrays
from dnnlfuse.errors import InputError, some_of
from dnnlfuse.formats.folders import visible_files
from dnnlfuse.graph import Array, Shape, TensorType
from dnnlfuse.graph.declared import specialize_as_declared
from dnnlfuse.graph.input_shapes import propose_shapes
from dnnlfuse.graph.missing_weights import refuse_missing_weights
from dnnlfuse.graph.shape_advice import advising
from dnnlfuse.model import Model, program_of
from dnnlfuse.runtime.feeds import as_feed, in_input_order

Batch = dict[str, Array]

_USUAL_BATCH = 8
_IMAGE_FLAGS = ("size", "resize", "mean", "std", "pixel_max", "bgr")


class Calibration:
    def __init__(self, model: Model, options: Namespace) -> None:
        self._model, self._graph, self._options = model, program_of(model).graph, options
        self._complaints: dict[tuple[Shape, ...], InputError | None] = {}
        self._mentioned: set[tuple[str, ...]] = set()
        self.first: Batch = {}
        """The first batch, once it has been read."""

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._batches():
            self.first = self.first or batch
            yield batch

    def _batches(self) -> Iterator[Batch]:
        sources = [named_path(self._model, text) for text in self._options.calib]
        folders = [path for _, path in sources if os.path.isdir(path)]  # noqa: PTH112 - Path's may raise.
        if folders and len(sources) > 1:
            raise InputError(f"the folder {folders[0]} must be the only --calib")
        files = self._chosen_files(folders[0]) if folders else []
        if files and files[0].suffix.lower() in images.SUFFIXES:
            yield from self._of_images(files)
            return
        if flags := self._image_flags():
            raise InputError(f"{flags[0]} is for a folder of images; arrays are used as they are")
        if self._options.shape:
            tell("not using --shape: the arrays of --calib have their own")
        if not folders:
            yield from self._of_arrays(sources)
        for file in with_progress(files, "Reading arrays") if folders else ():
            yield from self._of_arrays([Source(sources[0].name, file)])

    def _image_flags(self) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in _IMAGE_FLAGS if getattr(self._options, name)]

    def _chosen_files(self, folder: Path) -> list[Path]:
        files = sorted(visible_files(folder, follow_links=True, on_error=_refuse_unreadable))
        pictures, arrays = (
            [file for file in files if file.suffix.lower() in kind.SUFFIXES] for kind in (images, array_files)
        )
        if pictures and arrays and not self._image_flags():
            raise InputError(
                f"{folder} holds both images and arrays; separate them, or give --size for images"
            )
        if not (chosen := pictures or arrays):
            raise InputError(f"{folder} holds no images and no .npy or .npz files")
        if strays := sorted(set(files) - set(chosen)):
            tell(f"skipping {some_of([str(file.relative_to(folder)) for file in strays])}")
        # Spread out, since a folder is often sorted by class.
        count = min(len(chosen), self._options.samples or len(chosen))
        return [chosen[index * len(chosen) // count] for index in range(count)]

    def _of_arrays(self, sources: Sequence[Source]) -> Iterator[Batch]:
        contents = [read_source(self._model, source, allow_others=True) for source in sources]
        feeds, unused = feeds_in(self._model, contents), unused_arrays(sources, contents)
        try:
            first = in_input_order(self._graph, feeds)
            further = self._further_batches(first, contents[0]) if len(contents) == 1 else {}
            used = [key for keys in further for key in keys]
            for path, keys in unused.items():
                self._mention("taking", used, f"of {path} as more calibration data")
                self._mention("not using", [key for key in keys if key not in used], f"of {path}")
            with advising(self._graph, self._types([array.shape for array in first])):
                batches = list(self._cut(first))
            yield from map(self._checked, itertools.chain(batches, *further.values()))
        except InputError as error:
            raise InputError(f"{', '.join(str(path) for _, path in sources)}: {error}") from error

    def _further_batches(
        self, first: list[Array], contents: Contents
    ) -> dict[tuple[str, ...], list[list[Array]]]:
        """Of `numpy.savez(path, *batches)`: each later run of arrays that fits the model too, once cut."""
        keys, found, start = list(contents.others) if contents.is_a_list else [], {}, 0
        while len(run := tuple(keys[start : start + len(first)])) == len(first) > 0:
            arrays = [contents.others[key] for key in run]
            if [array.ndim for array in arrays] == [array.ndim for array in first]:
                with suppress(InputError):
                    found[run] = list(self._cut(arrays))
            start += len(run) if run in found else 1
        return found

    def _mention(self, action: str, keys: Sequence[str], where: str) -> None:
        """Once, though every file of a folder may hold the same."""
        if keys and (action, *keys) not in self._mentioned:
            self._mentioned.add((action, *keys))
            tell(f"{action} {some_of(keys)} {where}")

    def _cut(self, arrays: list[Array]) -> Iterator[list[Array]]:
        """Along the first axis if the model allows. Arrays may also be one batch, or one sample."""
        shapes, lengths = [array.shape for array in arrays], {array.shape[:1] for array in arrays}
        total = len(arrays[0]) if len(lengths) == 1 and lengths != {()} else 0
        if size := self._batch_size(total, [shape[1:] for shape in shapes]):
            yield from ([array[start : start + size] for array in arrays] for start in range(0, total, size))
        elif not (complaint := self._complaint(shapes)):
            yield arrays
        elif not self._complaint([(1, *shape) for shape in shapes]):
            yield [array[np.newaxis] for array in arrays]
        else:
            raise complaint

    def _batch_size(self, total: int, samples: Sequence[Shape]) -> int:
        """One that the model takes, as it does the last and shorter batch. 0 if there is none."""
        declared = next((item.shape[0] for item in self._graph.inputs if item.shape), None)
        usual = [declared] if isinstance(declared, int) and declared > 0 else [_USUAL_BATCH, 1]
        for size in [self._options.batch_size] if self._options.batch_size else usual:
            lengths = {min(size, total), total % size} - {0}
            if total and not any(self._complaint([(n, *shape) for shape in samples]) for n in lengths):
                return int(size)
        return 0

    def _complaint(self, shapes: Sequence[Shape]) -> InputError | None:
        if (key := tuple(shapes)) not in self._complaints:
            try:
                specialize_as_declared(self._graph, self._types(shapes))
                self._complaints[key] = None
            except InputError as error:
                self._complaints[key] = error
        return self._complaints[key]

    def _types(self, shapes: Sequence[Shape]) -> list[TensorType]:
        inputs = self._graph.inputs
        return [TensorType(shape, item.dtype) for item, shape in zip(inputs, shapes, strict=True)]

    def _checked(self, arrays: Sequence[Array]) -> Batch:
        inputs = self._graph.inputs
        batch = {item.name: as_feed(item, array) for item, array in zip(inputs, arrays, strict=True)}
        if spoilt := [name for name, feed in batch.items() if not np.isfinite(feed).all()]:
            raise InputError(f"input {spoilt[0]!r} holds NaN or Inf")
        return batch

    def _of_images(self, files: Sequence[Path]) -> Iterator[Batch]:
        preprocessing = _preprocessing(self._model, self._options)
        sample = preprocessing.read(files[0]).shape
        size = self._batch_size(len(files), [sample]) or len(files)
        if complaint := self._complaint([(min(size, len(files)), *sample)]):
            raise InputError(f"with {len(files)} images of shape {sample}: {complaint}")
        for start in with_progress(range(0, len(files), size), "Reading images"):
            yield self._checked([np.stack(list(map(preprocessing.read, files[start : start + size])))])


def _refuse_unreadable(error: OSError) -> None:
    raise InputError(f"cannot read {error.filename}: {error.strerror}")


def _preprocessing(model: Model, options: Namespace) -> images.Preprocessing:
    if len(model.input_names) != 1:
        graph = program_of(model).graph
        refuse_missing_weights(graph, graph.inputs)
        raise InputError(
            f"images suit a model with one input, not {some_of(model.input_names)}; use .npz files"
        )
    mean, std = options.mean or (0.0,), options.std or (1.0,)
    if options.pixel_max is None and any(0 < number < 1 for number in (*mean, *std)):
        raise InputError(
            "--mean or --std is below 1, but pixels run to 255; add --pixel-max 1 (or 255, if that is meant)"
        )
    channels, channels_last, size = _image_form(model, given_shapes(model, options.shape), options.size)
    pixel_max = options.pixel_max or 255
    return images.Preprocessing(
        channels, channels_last, size, options.resize, pixel_max, mean, std, options.bgr
    )


def _image_form(
    model: Model, given: Mapping[str, Shape], size: tuple[int, int] | None
) -> tuple[int, bool, tuple[int, int]]:
    """The number of channels, whether they come last, and the height and width."""
    try:
        ((shape, settled),) = propose_shapes(program_of(model).graph, given).values()
    except InputError:
        if given or not size:
            raise
        return 3, False, size
    if len(shape) != 4 or not {shape[1], shape[3]} & set(images.CHANNELS):
        raise InputError(f"the model takes {shape}, not grey or RGB images; give --shape N,C,H,W, or arrays")
    channels_last = shape[1] not in images.CHANNELS
    first = 1 if channels_last else 2
    if not (size or given or all(settled[first : first + 2])):
        tell(f"assuming --size {shape[first]},{shape[first + 1]}")
    return shape[3 if channels_last else 1], channels_last, size or (shape[first], shape[first + 1])
