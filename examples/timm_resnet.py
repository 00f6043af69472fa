"""timm's trained ResNets from huggingface.co, as symbols whose layers keep timm's names."""

import os

import numpy as np
from safetensors.numpy import load_file

from dnnlfuse import sym

REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}

Weights = dict[str, np.ndarray]


def resnet(name: str) -> tuple[sym.Symbol, Weights]:
    """Download `resnet18` or `resnet50`. It maps `data`, a batch of normalized images, to ImageNet logits."""
    if name not in REPOSITORIES:
        raise ValueError(f"{name!r} is not one of {', '.join(REPOSITORIES)}")
    weights = _download(REPOSITORIES[name])
    symbol = _network(weights)
    return symbol, {variable: weights[variable] for variable in symbol.list_inputs() if variable != "data"}


def _download(repository: str) -> Weights:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # The client reads this as it is imported.
    from huggingface_hub import hf_hub_download

    return load_file(hf_hub_download(repository, "model.safetensors"))


def _network(weights: Weights) -> sym.Symbol:
    """The weights' names and shapes tell the depth, the widths and the kind of block."""
    x = _relu(_conv_norm(sym.Variable("data"), weights, "conv1", "bn1", stride=2), "act1")
    x = sym.Pooling(x, pool_type="max", kernel=(3, 3), stride=(2, 2), pad=(1, 1), name="maxpool")
    for stage in (1, 2, 3, 4):
        depth = sum(key.startswith(f"layer{stage}.") and key.endswith("conv1.weight") for key in weights)
        for index in range(depth):
            x = _block(x, weights, f"layer{stage}.{index}", stride=2 if stage > 1 and index == 0 else 1)
    x = sym.Pooling(x, pool_type="avg", global_pool=True, kernel=(1, 1), name="global_pool")
    classes = len(weights["fc.bias"])
    return sym.FullyConnected(
        x, *_variables("fc", "weight", "bias"), num_hidden=classes, flatten=True, name="fc"
    )


def _block(x: sym.Symbol, weights: Weights, name: str, stride: int) -> sym.Symbol:
    is_bottleneck = f"{name}.conv3.weight" in weights
    strides = (1, stride, 1) if is_bottleneck else (stride, 1)  # The first 3 x 3 convolution takes it.
    shortcut = x
    if f"{name}.downsample.0.weight" in weights:
        shortcut = _conv_norm(x, weights, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    for layer, layer_stride in enumerate(strides, start=1):
        x = _conv_norm(x, weights, f"{name}.conv{layer}", f"{name}.bn{layer}", layer_stride)
        if layer == len(strides):
            x = sym.elemwise_add(x, shortcut, name=f"{name}.add")
        x = _relu(x, f"{name}.act{layer}")
    return x


def _conv_norm(x: sym.Symbol, weights: Weights, conv: str, norm: str, stride: int) -> sym.Symbol:
    filters, _, height, width = weights[f"{conv}.weight"].shape
    x = sym.Convolution(
        x,
        *_variables(conv, "weight"),
        num_filter=filters,
        kernel=(height, width),
        stride=(stride, stride),
        pad=(height // 2, width // 2),
        no_bias=True,
        name=conv,
    )
    parameters = _variables(norm, "weight", "bias", "running_mean", "running_var")
    return sym.BatchNorm(x, *parameters, eps=1e-5, fix_gamma=False, name=norm)


def _relu(x: sym.Symbol, name: str) -> sym.Symbol:
    return sym.Activation(x, act_type="relu", name=name)


def _variables(layer: str, *roles: str) -> list[sym.Symbol]:
    return [sym.Variable(f"{layer}.{role}") for role in roles]
