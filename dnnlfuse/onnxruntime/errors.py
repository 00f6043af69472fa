"""ONNX Runtime's exceptions, which programs catch by name. Each is one of ours too."""

from __future__ import annotations

from dnnlfuse.errors import Error, FormatError, InputError, UnsupportedError


class Fail(Error):
    pass


class InvalidArgument(InputError):
    pass


class NoSuchFile(InputError):
    pass


class InvalidProtobuf(FormatError):
    pass


class NotImplemented(UnsupportedError):
    pass


# Programs import these two for their `except` clauses. We raise the ones above in their place.
class InvalidGraph(FormatError):
    pass


class RuntimeException(Error):
    pass


_KINDS = {InputError: InvalidArgument, FormatError: InvalidProtobuf, UnsupportedError: NotImplemented}


def as_onnxruntimes(error: Error) -> Error:
    return next((kind for ours, kind in _KINDS.items() if isinstance(error, ours)), Fail)(str(error))


def refusal(what: str, way_out: str) -> NotImplemented:
    return NotImplemented(f"dnnlfuse.onnxruntime cannot honour {what}. {way_out}.")
