"""A ResNet-18 with seeded weights, so that the demo needs no download."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse import sym
from dnnlfuse.graph import Array

IMAGE_SHAPE = (3, 224, 224)
_STAGE_WIDTHS = (64, 128, 256, 512)
_CLASSES = 1000


class SeededResNet:
    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        self.params: dict[str, Array] = {}
        channels = _STAGE_WIDTHS[0]
        x = self._conv_bn("stem", sym.Variable("data"), IMAGE_SHAPE[0], channels, kernel=7, stride=2)
        x = sym.relu(x, name="stem_relu")
        x = sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), name="stem_pool")
        for stage, width in enumerate(_STAGE_WIDTHS, 1):
            x = self._block(f"s{stage}a", x, channels, width)
            x, channels = self._block(f"s{stage}b", x, width, width), width
        x = sym.Pooling(x, global_pool=True, pool_type="avg", name="pool")
        self._weight("fc_weight", _CLASSES, channels)
        self.symbol = sym.FullyConnected(x, num_hidden=_CLASSES, no_bias=True, name="fc")

    def _block(self, name: str, x: sym.Symbol, channels: int, width: int) -> sym.Symbol:
        stride = width // channels
        y = sym.relu(self._conv_bn(f"{name}1", x, channels, width, 3, stride), name=f"{name}1_relu")
        y = self._conv_bn(f"{name}2", y, width, width, 3, 1)
        shortcut = x if stride == 1 else self._conv_bn(f"{name}_skip", x, channels, width, 1, stride)
        return sym.relu(sym.elemwise_add(y, shortcut, name=f"{name}_add"), name=f"{name}_relu")

    def _conv_bn(
        self, name: str, x: sym.Symbol, channels: int, width: int, kernel: int, stride: int
    ) -> sym.Symbol:
        self._weight(f"{name}_weight", width, channels, kernel, kernel)
        ranges = {
            "gamma": (0.5, 1),
            "beta": (-0.1, 0.1),
            "moving_mean": (-0.1, 0.1),
            "moving_var": (0.8, 1.2),
        }
        for statistic, (low, high) in ranges.items():
            self.params[f"{name}_bn_{statistic}"] = self._rng.uniform(low, high, width).astype(np.float32)
        window = {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "pad": (kernel // 2,) * 2}
        x = sym.Convolution(x, num_filter=width, no_bias=True, name=name, **window)
        return sym.BatchNorm(x, fix_gamma=False, eps=1e-5, name=f"{name}_bn")

    def _weight(self, name: str, *shape: int) -> None:
        self.params[name] = self._rng.standard_normal(shape, np.float32) * math.sqrt(2 / math.prod(shape[1:]))
