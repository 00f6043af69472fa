"""Random numbers. They have MXNet's distributions, and not its sequence."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import TRANSLATORS, Translate, translates
from dnnlfuse.graph import Builder, Value

_Defaults = Mapping[str, float]

# MXNet's name, to the distribution and its parameters.
_CLASSIC: dict[str, tuple[str, _Defaults]] = {
    "uniform": ("uniform", {"low": 0, "high": 1}),
    "normal": ("normal", {"loc": 0, "scale": 1}),
    "gamma": ("gamma", {"alpha": 1, "beta": 1}),
    "exponential": ("exponential_at_rate", {"lam": 1}),
    "poisson": ("poisson", {"lam": 1}),
    "binomial": ("binomial", {"n": 1, "p": 0.5}),
    "negative_binomial": ("negative_binomial", {"k": 1, "p": 1}),
    "generalized_negative_binomial": ("mixed_poisson", {"mu": 1, "alpha": 1}),
}
_NUMPY_FORMS = {
    "uniform": ("low", "high"),
    "gamma": ("shape", "scale"),
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), ("loc", "scale")),
    **dict.fromkeys(("exponential", "rayleigh"), ("scale",)),
    **dict.fromkeys(("weibull", "pareto", "power"), ("a",)),
}
_BEFORE_PARAMETERS = -2  # A size that starts with this goes in front of the parameters' shape.


def _dtype(attrs: Attributes, default: str = "float32") -> str:
    return attrs.dtype("dtype", None) or default


def _numbers(build: Builder, attrs: Attributes, defaults: _Defaults) -> list[Value]:
    return [build.constant(attrs.number(key, default), "float32") for key, default in defaults.items()]


def _stated_shape(attrs: Attributes) -> tuple[int, ...]:
    shape = attrs.integers("shape", ())
    if min(shape, default=0) < 1 and not (attrs.numpy_shapes and shape and min(shape) == 0):
        raise NotImplementedError("every size in its shape must be stated, or use its form with _like")
    return shape


def _of_shape(distribution: str, defaults: _Defaults, build: Builder, attrs: Attributes) -> Value:
    parameters, shape = _numbers(build, attrs, defaults), _stated_shape(attrs)
    return build("draw", *parameters, distribution=distribution, shape=shape, dtype=_dtype(attrs))


def _like(distribution: str, defaults: _Defaults, build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("draw_like", data, *_numbers(build, attrs, defaults), distribution=distribution)


def _for_each(distribution: str, build: Builder, attrs: Attributes, data: Value, *rest: Value) -> Value:
    form = {"before": (), "after": attrs.integers("shape", ()), "dtype": _dtype(attrs)}
    return build("draw_around", data, *rest, distribution=distribution, **form)


def _for_each_of(count: int, distribution: str) -> Translate:
    """The number of inputs is read from the signature."""
    if count == 1:
        return lambda build, attrs, data: _for_each(distribution, build, attrs, data)
    return lambda build, attrs, first, second: _for_each(distribution, build, attrs, first, second)


def _numbers_or_inputs(
    build: Builder, attrs: Attributes, keys: Sequence[str], inputs: Sequence[Value]
) -> list[Value]:
    """A parameter that is no attribute is the next input."""
    attrs.ignore("num_args")  # `dnnlfuse.sym` counts the inputs.
    if sum(key not in attrs for key in keys) != len(inputs):
        raise ValueError(f"each of {', '.join(keys)} must be either an attribute or an input")
    supply = iter(inputs)
    return [build.constant(attrs.number(key), "float32") if key in attrs else next(supply) for key in keys]


def _sized(
    build: Builder, attrs: Attributes, distribution: str, parameters: Sequence[Value], prepends: bool = False
) -> Value:
    size, common = attrs.integers("size", ()), {"distribution": distribution, "dtype": _dtype(attrs)}
    if size[:1] == (_BEFORE_PARAMETERS,):
        size, prepends = size[1:], True
    if prepends or not size:
        return build("draw_around", *parameters, before=size, after=(), **common)
    return build("draw", *parameters, shape=size, **common)


def _numpy_form(
    distribution: str, prepends: bool, build: Builder, attrs: Attributes, *inputs: Value
) -> Value:
    parameters = _numbers_or_inputs(build, attrs, _NUMPY_FORMS[distribution], inputs)
    return _sized(build, attrs, distribution, parameters, prepends)


_declared_before = set(TRANSLATORS)

for _name, (_distribution, _defaults) in _CLASSIC.items():
    translates(f"_random_{_name} random_{_name}")(functools.partial(_of_shape, _distribution, _defaults))
    translates(f"_sample_{_name} sample_{_name}")(_for_each_of(len(_defaults), _distribution))
    if _name != "binomial":
        translates(f"_random_{_name}_like")(functools.partial(_like, _distribution, _defaults))
for _name in _NUMPY_FORMS:
    translates("_npi_powerd" if _name == "power" else f"_npi_{_name}")(
        functools.partial(_numpy_form, _name, False)
    )
for _name in ("uniform", "normal"):
    translates(f"_npi_{_name}_n")(functools.partial(_numpy_form, _name, True))


@translates("_random_randint random_randint _npi_random_randint")
def randint(build: Builder, attrs: Attributes) -> Value:
    ends = (build.constant(attrs.integer(key), "int64") for key in ("low", "high"))
    shape = attrs.integers("shape", ()) if attrs.numpy_shapes else _stated_shape(attrs)
    return build("draw", *ends, distribution="integers", shape=shape, dtype=_dtype(attrs, "int32"))


@translates("_npi_bernoulli")
def bernoulli(build: Builder, attrs: Attributes, *inputs: Value) -> Value:
    attrs.ignore("prob", "logit")
    is_logit = attrs.flag("is_logit")
    (given,) = _numbers_or_inputs(build, attrs, ["logit" if is_logit else "prob"], inputs)
    return _sized(build, attrs, "bernoulli", [build("sigmoid", given) if is_logit else given])


@translates("_sample_multinomial sample_multinomial _sample_categorical sample_categorical")
def categorical(build: Builder, attrs: Attributes, data: Value, chances: Value | None = None) -> list[Value]:
    form = {"shape": attrs.integers("shape", ()), "dtype": _dtype(attrs, "int32")}
    if chances:
        raise NotImplementedError("only its form that draws classes is supported, not that which counts them")
    results = build.add("draw_classes", [data], form, outputs=1 + attrs.flag("get_prob"))
    return [build("scalar_as_vector", result) for result in results]


@translates("_shuffle shuffle _npi_shuffle")
def shuffle(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("shuffle", data)


SAMPLERS = frozenset(TRANSLATORS) - _declared_before
