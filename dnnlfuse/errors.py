"""The errors that dnnlfuse raises on purpose."""


class Error(Exception):
    """Base of every error that dnnlfuse raises on purpose."""


class FormatError(Error):
    """A file is damaged, or is not the kind of file that it was taken for."""


class UnsupportedError(Error):
    """A model is valid, but dnnlfuse cannot run it."""


class InputError(Error, ValueError):
    """A feed or an argument is wrong."""
