"""One function for each command. Its docstring is its line in `--help`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dnnlfuse import diagnostics
from dnnlfuse.cli import array_files
from dnnlfuse.cli.arguments import all_shapes, given_feeds, output_path
from dnnlfuse.cli.calibration import Calibration
from dnnlfuse.cli.console import show
from dnnlfuse.cli.demo import demo as run_demo
from dnnlfuse.errors import InputError, some_of
from dnnlfuse.formats import onnx_extra, saved
from dnnlfuse.graph import Array, Shape
from dnnlfuse.graph.missing_weights import refuse_missing_weights
from dnnlfuse.loading import load
from dnnlfuse.model import Model, program_of
from dnnlfuse.quantization import quantize_net
from dnnlfuse.reports.outputs import Outputs


def run(options: Namespace) -> None:
    """run a model on arrays from files"""
    target = options.output is not None and output_path(options.output, *array_files.SUFFIXES)
    model = _load(options, options.model, options.params)
    if target and target.suffix.lower() == ".npy" and len(model.output_names) != 1:
        raise InputError(f"{target} can hold just one of {some_of(model.output_names)}; name an .npz file")
    if model.input_names and not options.input:
        graph = program_of(model).graph
        refuse_missing_weights(graph, graph.inputs)
        raise InputError(f"give --input for {some_of(model.input_names)}")
    results = model.run(given_feeds(model, options.input))
    if target:
        array_files.write_arrays(target, model.output_names, results)
    show(Outputs(model.output_names, results), options.json)


def explain(options: Namespace) -> None:
    """show each step of the plan, and why any fusion was refused"""
    if options.against and not options.html:
        raise InputError("--against adds a chart to the page of --html; for a table, use `dnnlfuse compare`")
    page = options.html is not None and output_path(options.html)
    model = _load(options, options.model, options.params)
    feeds = given_feeds(model, options.input)
    shapes = all_shapes(model, options.shape, feeds)
    explanation = model.explain(shapes)
    if page:
        _write_page(
            page, model, shapes, _load_trusted(options, options.against) if options.against else None, feeds
        )
    show(explanation, options.json)


def quantize(options: Namespace) -> None:
    """write a quantized model, and report its error"""
    target = _model_path(options.output)
    page = options.html is not None and output_path(options.html)
    if not options.calib and options.calib_mode != "none" and options.quantize_mode != "weights":
        raise InputError("give --calib, or --calib-mode none to measure the ranges at each call")
    model = _load(options, options.model, options.params)
    calibration = Calibration(model, options)
    shapes = {} if options.calib else all_shapes(model, options.shape, {})
    int8 = quantize_net(
        model,
        quantized_dtype=options.quantized_dtype,
        quantize_mode=options.quantize_mode,
        weight_bits=options.weight_bits,
        exclude_layers=options.exclude,
        calib_data=calibration if options.calib else None,
        data_shapes=shapes,
        calib_mode=options.calib_mode,
        num_calib_examples=options.samples,
        max_error=options.max_error,
    )
    shapes = shapes or {name: feed.shape for name, feed in calibration.first.items()}
    int8.explain(shapes)  # An ONNX file takes its inputs' ranks from the newest plan.
    int8.save(target)
    if page:
        _write_page(page, int8, shapes, model, calibration.first)
    assert int8.quantization_report
    show(int8.quantization_report, options.json)


def bench(options: Namespace) -> None:
    """measure latency percentiles and throughput"""
    model = _load(options, options.model, options.params)
    show(diagnostics.bench(model, **_workload(model, options), **_duration(options)), options.json)


def profile(options: Namespace) -> None:
    """measure each step's time and share of the machine's peak"""
    trace = options.trace is not None and output_path(options.trace)
    model = _load(options, options.model, options.params)
    report = diagnostics.profile(model, **_workload(model, options), **_duration(options))
    if trace:
        report.write_trace(trace)
    show(report, options.json)


def compare(options: Namespace) -> None:
    """find the layer at which two models part ways"""
    if len(options.params) > (1 if options.suspect is None else 2):
        raise InputError("--params is given more often than there are models")
    first, second = [*options.params, None, None][:2]
    if options.suspect is None:
        a, b = _load(options, options.model, first), None
    else:
        a, b = _load_trusted(options, options.model, first), _load(options, options.suspect, second)
    show(diagnostics.compare(a, b, **_workload(a, options)), options.json)


def convert(options: Namespace) -> None:
    """write a model as one .dnnlfuse or .onnx file"""
    target = _model_path(options.output)
    model = load(options.model, options.params, outputs=options.outputs or None)
    model.save(target, shapes=all_shapes(model, options.shape, {}) if options.shape else None)


def info(options: Namespace) -> None:
    """show versions, CPU features and threads"""
    show(diagnostics.info(), options.json)


def demo(_: Namespace) -> None:
    """fuse, quantize and time a seeded ResNet"""
    run_demo()


def _load(options: Namespace, path: str, params: str | None) -> Model:
    settings = {"backend": options.backend, "threads": options.threads, "precision": options.precision}
    return load(path, params, outputs=options.outputs or None, **settings)


def _load_trusted(options: Namespace, path: str, params: str | None = None) -> Model:
    """The model that another is held against, which `--backend` and `--precision` leave alone."""
    return load(path, params, outputs=options.outputs or None, threads=options.threads)


def _model_path(text: str) -> Path:
    return output_path(text, saved.SUFFIX, onnx_extra.SUFFIX)


def _workload(model: Model, options: Namespace) -> dict[str, Any]:
    feeds = given_feeds(model, options.input)
    shapes = all_shapes(model, options.shape, feeds)
    return {"feeds": feeds, "shapes": {name: shape for name, shape in shapes.items() if name not in feeds}}


def _duration(options: Namespace) -> dict[str, Any]:
    return {"seconds": options.seconds} if options.seconds else {"calls": options.calls}


def _write_page(
    path: Path, model: Model, shapes: Mapping[str, Shape], against: Model | None, feeds: Mapping[str, Array]
) -> None:
    from dnnlfuse.page import write_page

    write_page(path, model, shapes, against=against, feeds=feeds or None)
