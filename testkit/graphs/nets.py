"""Small networks for tests: written with `dnnlfuse.sym`, with seeded weights made along the way."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.sym import Symbol


class Net:
    def __init__(self, seed: int = 0) -> None:
        self.rng = np.random.default_rng(seed)
        self.params: dict[str, np.ndarray] = {}
        self.feeds: dict[str, np.ndarray] = {}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: feed.shape for name, feed in self.feeds.items()}

    def input(self, *shape: int, name: str = "data", positive: bool = False) -> Symbol:
        values = self.rng.uniform(0.1, 1, shape) if positive else self.rng.standard_normal(shape)
        self.feeds[name] = values.astype(np.float32)
        return sym.Variable(name)

    def constant(self, values: Any, name: str | None = None) -> Symbol:
        name = name or f"constant{len(self.params)}"
        self.params[name] = np.asarray(values, np.float32)
        return sym.Variable(name)

    def random(self, *shape: int, low: float = -1, high: float = 1) -> Symbol:
        return self.constant(self.rng.uniform(low, high, shape))

    def conv(
        self, x: Symbol, channels: int, filters: int, kernel: Sequence[int] = (3, 3), **attrs: Any
    ) -> Symbol:
        """Padded to keep the size, unless `pad` says otherwise."""
        shape = (filters, channels // attrs.get("num_group", 1), *kernel)
        attrs.setdefault("pad", tuple(size // 2 for size in kernel))
        return sym.Convolution(x, *self._layer(shape, attrs), kernel=kernel, num_filter=filters, **attrs)

    def fc(self, x: Symbol, features: int, units: int, **attrs: Any) -> Symbol:
        return sym.FullyConnected(x, *self._layer((units, features), attrs), num_hidden=units, **attrs)

    def batch_norm(self, x: Symbol, channels: int, **attrs: Any) -> Symbol:
        gamma, variance = (self.random(channels, low=0.5, high=1.5) for _ in range(2))
        beta, mean = (self.random(channels, low=-0.3, high=0.3) for _ in range(2))
        return sym.BatchNorm(x, gamma, beta, mean, variance, **{"fix_gamma": False, **attrs})

    def load(self, *outputs: Symbol, **options: Any) -> dnnlfuse.Model:
        return dnnlfuse.load(sym.Group(outputs), self.params, **options)

    def _layer(self, shape: tuple[int, ...], attrs: dict[str, Any]) -> list[Symbol]:
        """`positive=True` makes every parameter positive, and so the result of a positive input too."""
        fan_in = math.prod(shape[1:])
        weight, bias = self.rng.standard_normal(shape) / math.sqrt(fan_in), self.rng.normal(0, 0.2, shape[0])
        if attrs.pop("positive", False):
            weight, bias = np.abs(weight) / math.sqrt(fan_in), np.abs(bias)
        return [self.constant(weight)] + ([] if attrs.get("no_bias") else [self.constant(bias)])
