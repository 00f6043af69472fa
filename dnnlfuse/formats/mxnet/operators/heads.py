"""Loss heads, in their inference form. None of them reads its label."""

from __future__ import annotations

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value


def _softmax_of_each_sample(build: Builder, data: Value) -> Value:
    return build("reshape_like", build("softmax", build("flatten", data), axis=1), data)


@translates("SoftmaxOutput Softmax")
def softmax_output(build: Builder, attrs: Attributes, data: Value, label: Value | None = None) -> Value:
    attrs.ignore("grad_scale", "ignore_label", "use_ignore", "normalization", "out_grad", "smooth_alpha")
    multi_output, preserve_shape = attrs.flag("multi_output"), attrs.flag("preserve_shape")
    if multi_output or preserve_shape:
        return build("softmax", data, axis=1 if multi_output else -1)
    return _softmax_of_each_sample(build, data)


@translates("SoftmaxActivation")
def softmax_activation(build: Builder, attrs: Attributes, data: Value) -> Value:
    by_channel = attrs.choice("mode", {"instance": False, "channel": True}, "instance")
    return build("softmax", data, axis=1 if by_channel else -1)


@translates("LogisticRegressionOutput")
def logistic_regression_output(
    build: Builder, attrs: Attributes, data: Value, label: Value | None = None
) -> Value:
    attrs.ignore_the_rest()
    return build("sigmoid", data)


@translates("LinearRegressionOutput MAERegressionOutput SVMOutput MakeLoss make_loss")
def plain_output(build: Builder, attrs: Attributes, data: Value, label: Value | None = None) -> Value:
    attrs.ignore_the_rest()  # They steer the gradient alone.
    return build("identity", data)
