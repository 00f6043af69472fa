"""The time that each step takes, as a table and as a Chrome trace."""

from __future__ import annotations

import copy
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from dnnlfuse.formats.files import as_path, write_atomically
from dnnlfuse.graph import Shape
from dnnlfuse.reports.explanation import step_record
from dnnlfuse.reports.table import render_table, shapes_text
from dnnlfuse.runtime.timing import Span

_HEADINGS = ("op", "ms", "of time", "of peak", "precision", "impl", "nodes")


@dataclass(frozen=True, repr=False)
class Profile:
    """Print it, or call `to_dict` or `write_trace`."""

    _steps: list[dict[str, Any]]
    _shapes: Mapping[str, Shape]
    _threads: int
    _calls: int
    _seconds: float
    _peaks: Mapping[str, float]
    _spans: Sequence[Span]

    def to_dict(self) -> dict[str, Any]:
        """`steps` are `explain`'s, with `milliseconds`, `share_of_time`, `share_of_peak` and `operations`.

        `share_of_peak` is None for a step that sums no products, and where the peak was not measured.
        """
        return {
            "shapes": {name: list(shape) for name, shape in self._shapes.items()},
            "threads": self._threads,
            "calls": self._calls,
            "milliseconds": 1e3 * self._seconds,
            "peak_operations_per_second": dict(self._peaks),
            "steps": copy.deepcopy(self._steps),
        }

    def write_trace(self, path: str | PathLike[str]) -> None:
        """Write the call of median length as a Chrome trace, for Perfetto or chrome://tracing."""
        origin = min((span.start for span in self._spans), default=0.0)
        threads = list(dict.fromkeys(span.thread for span in self._spans))
        events = [
            {
                "name": span.step.origins[0].name if span.step.origins else span.step.op,
                "cat": span.step.op,
                "ph": "X",
                "ts": 1e6 * (span.start - origin),
                "dur": 1e6 * (span.end - span.start),
                "pid": 0,
                "tid": threads.index(span.thread),
                "args": step_record(span.step),
            }
            for span in self._spans
        ]
        document = {"traceEvents": events, "displayTimeUnit": "ms"}
        write_atomically(as_path(path), [json.dumps(document).encode()])

    def __repr__(self) -> str:
        shares: Counter[str] = Counter()
        for step in self._steps:
            shares[step["op"]] += step["share_of_time"]
        peaks = ", ".join(f"{peak / 1e9:.0f} in {name}" for name, peak in self._peaks.items())
        lines = [
            f"{1e3 * self._seconds:.3f} ms a call (the median of {self._calls}) "
            f"for {shapes_text(self._shapes)} on {self._threads} thread(s).",
            "By op: " + ", ".join(f"{op} {share:.1%}" for op, share in shares.most_common() if share),
            f"Peak, in billions of operations a second: {peaks}."
            if peaks
            else "The peak is measured only where the C kernels are in use.",
        ]
        return "\n".join([render_table(_HEADINGS, list(map(_row, self._steps))), "", *lines])


def _row(step: Mapping[str, Any]) -> list[str]:
    return [
        step["op"],
        f"{step['milliseconds']:.3f}",
        f"{step['share_of_time']:.1%}",
        "" if step["share_of_peak"] is None else f"{step['share_of_peak']:.0%}",
        step["precision"],
        step["impl"],
        ", ".join(step["nodes"]),
    ]
