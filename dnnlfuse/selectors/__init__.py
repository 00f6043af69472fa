"""Choosing which nodes run together as one primitive."""

from dnnlfuse.selectors.chain import Chain, Refusal
from dnnlfuse.selectors.partition import Partition, partition
from dnnlfuse.selectors.support import Support

__all__ = ["Chain", "Partition", "Refusal", "Support", "partition"]
