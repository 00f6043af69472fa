"""What a row of the table of faults holds."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from dnnlfuse.onednn.platform import Isa, Platform, Version
from dnnlfuse.onednn.problem import Problem, Shape, Sliding, TensorSpec, in_groups


class Remedy(Enum):
    REFUSE = auto()
    """Act as if oneDNN had no kernel for the problem."""
    NEXT_KERNEL = auto()
    MASK_SIGNALS = auto()
    LIMIT_COMPILATIONS = auto()


@dataclass(frozen=True)
class Reproducer:
    """A problem that shows the fault, with the instruction set and the release to run it on."""

    problem: Problem
    isa: Isa = Isa.AVX2
    release: Version = (3, 2)
    threads: int = 1
    runs: int = 1
    """More, for a fault that depends on timing."""
    source_values: tuple[float, float] = (0, 255)
    weight_values: tuple[float, float] = (-8, 8)
    post_op_operand: Shape | None = None
    """By default it has the result's shape."""
    tolerance: float = 1e-5
    """As a share of the largest right value."""


@dataclass(frozen=True)
class Fault:
    name: str
    reason: str
    """For `explain`, and for the table in docs/onednn.md."""
    operations: str
    """Between spaces."""
    configuration: Callable[[Problem], bool]
    reproducer: Reproducer
    precision: str | None = None
    kernel: str | None = None
    """A pattern for the implementation's name, if only some kernels are at fault."""
    cpus: Callable[[Platform], bool] = lambda _: True
    fixed_in: Version | None = None
    """The first release that is known to be free of it."""
    remedy: Remedy = Remedy.REFUSE

    def is_present_on(self, platform: Platform) -> bool:
        is_fixed = self.fixed_in and platform.version and platform.version >= self.fixed_in
        return not is_fixed and self.cpus(platform)

    def affects(self, problem: Problem, kernel: str | None) -> bool:
        """For a problem of one of its operations. Before a kernel is chosen, `kernel` is None."""
        names_match = self.kernel is None or (kernel is not None and re.search(self.kernel, kernel))
        return (
            bool(names_match) and self.precision in (None, problem.precision) and self.configuration(problem)
        )


def convolution(
    data_type: str, source: Shape, weight: Shape, stride: int = 1, pad: int = 0, zero_point: bool = False
) -> Problem:
    """For a reproducer. The weight is (filters, channels of a group, *kernel)."""
    filters, channels, *kernel = weight
    size = ((side + 2 * pad - taps) // stride + 1 for side, taps in zip(source[2:], kernel, strict=True))
    return Problem(
        "convolution",
        TensorSpec(source, data_type),
        TensorSpec((source[0], filters, *size)),
        TensorSpec(in_groups(weight, source[1] // channels), "s8" if data_type == "u8" else data_type),
        Sliding.uniform(kernel, stride, pad),
        has_zero_point=zero_point,
    )
