"""The options that a model was loaded with."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from dnnlfuse.backends import Backend
from dnnlfuse.native.library import is_switched_on
from dnnlfuse.onednn.threads import default_thread_count


@dataclass(frozen=True)
class Settings:
    backend: Backend
    threads: int
    precision: str = "f32"
    native: bool = field(default_factory=is_switched_on)
    threads_are_default: bool = False
    check_finite: bool = False

    def on_this_machine(self) -> Settings:
        """For settings that were made elsewhere: what the user did not choose is decided again."""
        threads = default_thread_count() if self.threads_are_default else self.threads
        return replace(self, threads=threads, native=is_switched_on())
