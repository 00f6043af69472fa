"""Loading a model inside a Ray actor or task."""

from __future__ import annotations

from os import PathLike
from typing import Any

import ray

from dnnlfuse.capacity import usable_cpus
from dnnlfuse.loading import load
from dnnlfuse.model import Model, program_of


def load_here(source: str | PathLike[str] | Model, threads: int | None = None, **options: Any) -> Model:
    """As `load`, but on the CPUs that Ray assigned, and a model keeps its backend and precision."""
    if isinstance(source, Model):
        options = {"backend": source.backend, "precision": program_of(source).settings.precision, **options}
    return load(source, threads=_assigned_cpus() if threads is None else threads, **options)


def _assigned_cpus() -> int | None:
    """None outside a worker. Ray's CPUs are only a count, which may be a fraction or exceed the machine's."""
    context: Any = ray.get_runtime_context() if ray.is_initialized() else None
    if context is None or context.worker.mode != ray.WORKER_MODE:
        return None
    return max(1, min(int(context.get_assigned_resources().get("CPU", 1)), usable_cpus()))
