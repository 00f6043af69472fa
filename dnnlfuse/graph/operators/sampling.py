"""Operators that draw random numbers. They are never folded, and each call draws anew."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from dnnlfuse.graph.broadcasting import broadcast_shapes
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import OutOfRangeError, composite_with, only_element, operator
from dnnlfuse.graph.traits import Traits
from dnnlfuse.graph.values import Array, Shape, TensorType, Value

_RANDOM = Traits(is_random=True)
_Generator = Any  # NumPy imports its random package on first use, and most models need none.
_generator: ContextVar[_Generator] = ContextVar("generator", default=None)

Stream = tuple[float, int]
"""A seed that a file gives to a node, and a number that tells the node from others with that seed."""
Streams = dict[Stream, _Generator]
_streams: ContextVar[Streams | None] = ContextVar("streams", default=None)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Inside this, the calling thread's draws follow from `seed` alone."""
    token = _generator.set(np.random.default_rng(seed))
    try:
        yield
    finally:
        _generator.reset(token)


@contextmanager
def continuing(streams: Streams) -> Iterator[None]:
    """Inside this, each node that has a seed goes on from where `streams` says that it stopped."""
    token = _streams.set(streams)
    try:
        yield
    finally:
        _streams.reset(token)


def _source(stream: Stream | None = None) -> _Generator:
    """Without a seed of either kind, it follows `numpy.random.seed`."""
    if imposed := _generator.get():
        return imposed
    if stream is None:
        return np.random.default_rng(np.random.randint(2**63, dtype=np.int64))
    if (streams := _streams.get()) is None:  # A trial call, which must not use up the model's numbers.
        return _started(stream[0])
    return streams.get(stream) or streams.setdefault(stream, _started(stream[0]))


def _started(seed: float) -> _Generator:
    """A whole seed starts as `numpy.random.seed` does, on which ONNX's own tests of Dropout rest."""
    words = (
        int(seed) if float(seed).is_integer() and 0 <= seed < 2**32 else np.array([seed], float).view("u4")
    )
    bits: Any = np.random.MT19937()
    bits.state = np.random.RandomState(words).get_state(legacy=False)
    return np.random.Generator(bits)


def _mixed_poisson(rng: _Generator, size: Shape, mean: Array, dispersion: Array) -> Array:
    spread = np.where(dispersion == 0, 1, dispersion)
    return np.asarray(
        rng.poisson(np.where(dispersion == 0, mean, rng.gamma(1 / spread, spread * mean, size)))
    )


# Each takes the generator, the result's shape, and then its parameters.
_DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "uniform": lambda rng, size, low, high: low + (high - low) * rng.random(size, np.float32),
    "integers": lambda rng, size, low, high: rng.integers(low, high, size),
    "normal": lambda rng, size, mean, scale: mean + scale * rng.standard_normal(size, np.float32),
    "gamma": lambda rng, size, shape, scale: scale * rng.standard_gamma(shape, size),
    "exponential": lambda rng, size, scale: scale * rng.standard_exponential(size),
    "exponential_at_rate": lambda rng, size, rate: rng.standard_exponential(size) / rate,
    "poisson": lambda rng, size, mean: rng.poisson(mean, size),
    "bernoulli": lambda rng, size, chance: rng.random(size) < chance,
    "binomial": lambda rng, size, trials, chance: rng.binomial(trials.astype(np.int64), chance, size),
    "negative_binomial": lambda rng, size, count, chance: rng.negative_binomial(count, chance, size),
    "mixed_poisson": _mixed_poisson,
    "laplace": lambda rng, size, centre, scale: rng.laplace(centre, scale, size),
    "logistic": lambda rng, size, centre, scale: rng.logistic(centre, scale, size),
    "gumbel": lambda rng, size, centre, scale: rng.gumbel(centre, scale, size),
    "rayleigh": lambda rng, size, scale: rng.rayleigh(scale, size),
    "weibull": lambda rng, size, shape: rng.weibull(shape, size),
    "pareto": lambda rng, size, shape: rng.pareto(shape, size),
    "power": lambda rng, size, shape: rng.power(shape, size),
}


def _draw_type(
    *parameters: TensorType, distribution: str, shape: Shape, dtype: str, stream: Stream | None = None
) -> TensorType:
    if distribution not in _DISTRIBUTIONS:
        raise NotImplementedError(f"the distribution {distribution!r} is not supported")
    if broadcast_shapes(shape, *(parameter.shape for parameter in parameters)) != tuple(shape):
        raise ValueError(f"its parameters do not broadcast to {tuple(shape)}")
    return TensorType(tuple(shape), np.dtype(dtype))


@operator(_draw_type, _RANDOM, foldable=False)
def draw(
    *parameters: Array, distribution: str, shape: Shape, dtype: str, stream: Stream | None = None
) -> Array:
    """The parameters broadcast to `shape`."""
    try:
        return np.asarray(_DISTRIBUTIONS[distribution](_source(stream), tuple(shape), *parameters), dtype)
    except ValueError as error:
        raise OutOfRangeError(f"a parameter of its distribution is out of range ({error})") from error


@composite_with(_RANDOM)
def draw_around(
    build: Builder, *parameters: Value, distribution: str, before: Shape, after: Shape, dtype: str
) -> Value:
    """The result has the parameters' common shape, between `before` and `after`."""
    common = broadcast_shapes(*(parameter.shape for parameter in parameters))
    spread = (reshaped(build, each, (*each.shape, *[1] * len(after))) for each in parameters)
    return build("draw", *spread, distribution=distribution, shape=(*before, *common, *after), dtype=dtype)


@composite_with(_RANDOM)
def draw_like(
    build: Builder, model: Value, *parameters: Value, dtype: str | None = None, **drawing: Any
) -> Value:
    return build("draw", *parameters, shape=model.shape, dtype=dtype or model.dtype.name, **drawing)


@composite_with(_RANDOM)
def dropout(build: Builder, x: Value, *, ratio: float, shared_axes: Shape) -> Value:
    """What is kept grows by 1 / (1 - ratio). Along `shared_axes`, elements are dropped together."""
    shape = tuple(1 if axis in shared_axes else size for axis, size in enumerate(x.shape))
    kept = build("draw", build.constant(1 - ratio), distribution="bernoulli", shape=shape, dtype=x.dtype.name)
    return build("mul", x, build("div_scalar", kept, scalar=1 - ratio))


@composite_with(_RANDOM)
def dropout_if(
    build: Builder, x: Value, ratio: Value, training: Value, *, stream: Stream | None
) -> Sequence[Value]:
    """As `dropout`, for settings that are operands. Also gives which elements are kept."""
    if not only_element(training)[0]:
        return build("identity", x), build("full_like", x, value=1, dtype="bool")
    ratio = reshaped(build, ratio, ())
    if (known := ratio.scalar()) is not None and not 0 <= known < 1:
        raise ValueError(f"its ratio of {known} is not at least 0 and below 1")
    dropped = build("draw_like", x, ratio, distribution="bernoulli", dtype="bool", stream=stream)
    grown = build("div", x, build("cast_like", build("rsub_scalar", ratio, scalar=1), x))
    return build("where", dropped, build.constant(0, x.dtype), grown), build("logical_not", dropped)


def _classes_type(
    chances: TensorType, *, shape: Shape, dtype: str, stream: Stream | None = None
) -> list[TensorType]:
    if not chances.rank:
        raise ValueError("expected chances along a last axis")
    drawn = (*chances.shape[:-1], *shape)
    return [TensorType(drawn, np.dtype(dtype)), chances.with_shape(drawn)]


@operator(_classes_type, _RANDOM, foldable=False)
def draw_classes(chances: Array, *, shape: Shape, dtype: str, stream: Stream | None = None) -> list[Array]:
    """For each row of chances, a block of this shape. Also gives the logarithm of each draw's chance."""
    rows = chances.reshape(-1, chances.shape[-1])
    points = 1 - _source(stream).random((len(rows), int(np.prod(shape))))
    classes = np.empty(points.shape, np.int64)
    for row, ends in enumerate(np.cumsum(rows, axis=1, dtype=np.float64)):
        # Rounding may leave the sum below 1. What is missing goes to the last class that has a chance.
        classes[row] = np.searchsorted(ends, np.minimum(points[row], ends[-1]))
    results = classes.astype(dtype), np.log(np.take_along_axis(rows, classes, axis=1))
    return [result.reshape(*chances.shape[:-1], *shape) for result in results]


@operator(lambda x: x, _RANDOM, foldable=False)
def shuffle(x: Array) -> Array:
    """Along the first axis."""
    return np.asarray(_source().permutation(x))
