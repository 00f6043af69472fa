"""The commands' arguments."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from typing import Any, NoReturn

import dnnlfuse
from dnnlfuse.cli import commands

_MODEL = (
    "a checkpoint's symbol file, prefix or .params file, an .onnx or .dnnlfuse file, or a folder or archive"
)


class UsageError(Exception):
    """The command line itself is wrong."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # A new flag would break someone's abbreviation.

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="dnnlfuse", description=dnnlfuse.__doc__)
    parser.add_argument("--version", action="version", version=f"dnnlfuse {dnnlfuse.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    declarations: dict[Callable[[argparse.Namespace], None], list[Callable[[_Parser], None]]] = {
        commands.run: [_model, _inputs, _run, _json, _settings],
        commands.explain: [_model, _shapes, _inputs, _explain, _json, _settings],
        commands.quantize: [_model, _quantize, _shapes, _json, _images, _settings],
        commands.bench: [_model, _shapes, _inputs, _duration, _json, _settings],
        commands.profile: [_model, _shapes, _inputs, _duration, _trace, _json, _settings],
        commands.compare: [_two_models, _inputs, _shapes, _json, _settings],
        commands.convert: [_model, _convert, _shapes],
        commands.info: [_json],
        commands.demo: [],
    }
    for command, groups in declarations.items():
        subparser = subparsers.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(command=command)
        for declare in groups:
            declare(subparser)
    return parser


def _model(parser: _Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("--params", metavar="FILE", help="the weights (default: the newest epoch)")
    _outputs(parser)


def _two_models(parser: _Parser) -> None:
    parser.add_argument("model", metavar="MODEL_A", help=f"the trusted model: {_MODEL}")
    parser.add_argument(
        "suspect",
        metavar="MODEL_B",
        nargs="?",
        help="the model under suspicion, to which --backend and --precision apply "
        "(default: MODEL_A, which is then held against the REFERENCE backend)",
    )
    _repeatable(parser, "--params", "FILE", "the weights of MODEL_A and, if given again, of MODEL_B")
    _outputs(parser)


def _outputs(parser: _Parser) -> None:
    _repeatable(parser, "--outputs", "NODE", "end the model at this inner node")


def _settings(parser: _Parser) -> None:
    group = parser.add_argument_group("how the model runs")
    group.add_argument(
        "--backend", metavar="NAME", help="ONEDNN (default), NONE (unfused) or REFERENCE (NumPy)"
    )
    group.add_argument("--threads", type=_count, metavar="N", help="default: OMP_NUM_THREADS, or every CPU")
    group.add_argument("--precision", choices=("f32", "bf16"), default="f32", help="of the float layers")


def _inputs(parser: _Parser) -> None:
    _repeatable(parser, "--input", "[NAME=]FILE", "an .npy file for one input, or an .npz file for several")


def _shapes(parser: _Parser) -> None:
    _repeatable(parser, "--shape", "[NAME=]SIZES", "an input's shape, such as data=1,3,224,224")


def _json(parser: _Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def _run(parser: _Parser) -> None:
    parser.add_argument(
        "--output", metavar="FILE", help="an .npz file for every output, or .npy for the only one"
    )


def _explain(parser: _Parser) -> None:
    parser.add_argument("--html", metavar="FILE", help="also write a page that draws and times the plan")
    parser.add_argument(
        "--against", metavar="FLOAT_MODEL", help="chart each layer's error against this model"
    )


def _duration(parser: _Parser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--seconds", type=_positive, metavar="S", help="measure for about this long")
    group.add_argument("--calls", type=_count, metavar="N", help="measure just this many calls")


def _trace(parser: _Parser) -> None:
    parser.add_argument("--trace", metavar="FILE", help="also write a Chrome trace")


def _convert(parser: _Parser) -> None:
    parser.add_argument("output", metavar="OUT", help="a .dnnlfuse or .onnx file")


def _quantize(parser: _Parser) -> None:
    add = parser.add_argument
    add("--output", required=True, metavar="FILE", help="a .dnnlfuse or .onnx file")
    _repeatable(parser, "--calib", "[NAME=]PATH", "an .npy or .npz file, or a folder of those or of images")
    add("--samples", type=_count, metavar="N", help="calibrate on at most this many samples")
    add(
        "--batch-size", type=_count, metavar="N", help="samples a batch (default: 8, or what the model takes)"
    )
    add(
        "--calib-mode",
        choices=("mse", "naive", "entropy", "none"),
        help="how ranges are chosen (default: mse); none measures them at each call, and needs no --calib",
    )
    add(
        "--quantize-mode",
        choices=("full", "smart", "weights"),
        default="full",
        help="every layer, those that gain, or the weights alone",
    )
    add("--weight-bits", type=int, choices=(8, 4), default=8, help="for the weights alone")
    add("--quantized-dtype", choices=("auto", "uint8", "int8"), default="auto", help="of the activations")
    _repeatable(parser, "--exclude", "NODE", "keep this layer in float")
    add(
        "--max-error", type=_positive, metavar="E", help="return layers to float until the error is at most E"
    )
    add("--html", metavar="FILE", help="also write a page with the plan, and each layer's time and error")


def _images(parser: _Parser) -> None:
    add = parser.add_argument_group(
        "a folder of images", "Each pixel becomes (value - mean) / std."
    ).add_argument
    add("--size", type=_size, metavar="H[,W]", help="what the model takes (default: worked out from it)")
    add(
        "--resize", type=_count, metavar="N", help="scale the shorter side to N before cutting out the centre"
    )
    add("--mean", type=_numbers, metavar="M[,M,M]", help="in the model's order of channels (default: 0)")
    add("--std", type=_numbers, metavar="S[,S,S]", help="the deviation, likewise (default: 1)")
    add("--pixel-max", type=_positive, metavar="V", help="the value of white (default: 255)")
    add("--bgr", action="store_true", help="the model takes blue first")


def _repeatable(parser: _Parser, flag: str, metavar: str, text: str) -> None:
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=f"{text}; may be repeated")


def _count(text: str) -> int:
    if not (text.strip().isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _size(text: str) -> tuple[int, int]:
    sides = list(map(_count, text.replace("x", ",").split(",")))
    if len(sides) > 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not a side, or a height and a width")
    return sides[0], sides[-1]


def _numbers(text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.split(",")))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or numbers with commas between them")
    return numbers


def _positive(text: str) -> float:
    number, *others = _numbers(text)
    if others or number <= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not one positive number")
    return number
