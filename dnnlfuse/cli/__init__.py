"""The `dnnlfuse` command. It parses, reads and writes files, and prints; the measuring is done elsewhere."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from dnnlfuse.cli.console import in_command_terms, tell
from dnnlfuse.cli.parser import UsageError, build_parser
from dnnlfuse.errors import Error

_FAILED, _MISUSED = 1, 2
_SIGNALLED = 128  # Plus the signal's number, as a shell reports it.


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(in_command_terms(f"warning: {message}"))
            _run(arguments)
    except UsageError as error:
        tell(str(error))
        return _MISUSED
    except Error as error:
        tell(in_command_terms(str(error)))
    except KeyboardInterrupt:
        tell("interrupted")
        return _SIGNALLED + signal.SIGINT
    except BrokenPipeError:  # The reader has all that it wants, as with `| head`.
        _discard_output()
        return _SIGNALLED + signal.SIGPIPE
    except OSError as error:
        _discard_output()
        tell(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    except MemoryError:
        tell("out of memory; use smaller inputs")
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        tell(f"internal error, {error!r}. Please report it; `python -X dev -m dnnlfuse` shows the traceback.")
    else:
        return 0
    return _FAILED


def _run(arguments: Sequence[str] | None) -> None:
    with contextlib.suppress(SystemExit):  # After --help and --version.
        options = build_parser().parse_args(arguments)
        options.command(options)
    if sys.stdout:
        sys.stdout.flush()


def _discard_output() -> None:
    """Otherwise Python tries to flush it again on the way out, and complains."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
