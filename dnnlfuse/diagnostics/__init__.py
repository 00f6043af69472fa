"""Measuring a model: how fast it is, where its time goes, and where two models part ways."""

from dnnlfuse.diagnostics.benchmark import bench
from dnnlfuse.diagnostics.comparison import compare
from dnnlfuse.diagnostics.environment import info
from dnnlfuse.diagnostics.profiling import profile

__all__ = ["bench", "compare", "info", "profile"]
