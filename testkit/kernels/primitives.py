"""One `Problem`, run on oneDNN alone behind guard pages, with NumPy's answer beside it."""

import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from dnnlfuse.graph import TensorType
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators import layers
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg, post_op_argument
from dnnlfuse.onednn.attributes import Attributes, BinaryPostOp, EltwisePostOp
from dnnlfuse.onednn.fault import Reproducer
from dnnlfuse.onednn.handles import Stream
from dnnlfuse.onednn.library import check, library
from dnnlfuse.onednn.memory import Descriptor, Memory
from dnnlfuse.onednn.primitive import Implementation, Invocation, Primitive
from dnnlfuse.onednn.problem import TensorSpec
from dnnlfuse.onednn.signals import without_signals
from dnnlfuse.plan.arena import padded_size
from dnnlfuse.plan.layout import BFLOAT16, ONEDNN_TYPES, Layout
from dnnlfuse.plan.weights import reordered
from testkit.kernels.guard_pages import guarded_bytes

_DTYPES = {name: dtype for dtype, name in ONEDNN_TYPES.items()}
_ZERO_POINT = 100


def _memory_for(descriptor: Descriptor) -> np.ndarray:
    """With the slack that the arena gives."""
    return guarded_bytes(padded_size(descriptor.size))


class Tensor:
    """A layout that its spec leaves open is channels last for an image, and otherwise C order."""

    def __init__(self, spec: TensorSpec, values: np.ndarray | None = None) -> None:
        type = TensorType(spec.shape, _DTYPES[spec.data_type])
        usual = Layout.channels_last(type) if type.rank > 3 else Layout.plain(type)
        self.layout = Layout(type.shape, type.dtype, spec.strides) if spec.strides else usual
        self.descriptor, self.values = self.layout.descriptor, values
        self.bytes = _memory_for(self.descriptor)
        self.array = self.layout.view(self.bytes, 0)
        if values is not None and type.dtype == BFLOAT16:  # Whole numbers up to 256 lose nothing.
            self.array["bf16"] = values.astype(np.float32).view(np.uint32) >> 16
        elif values is not None:
            self.array[...] = values


class Trial:
    def __init__(self, reproducer: Reproducer) -> None:
        problem = self._problem = reproducer.problem
        self._rng = np.random.default_rng(0)
        self._source = self._drawn(problem.source, reproducer.source_values)
        self._weights = self._drawn(problem.weights, reproducer.weight_values)
        self.result = Tensor(problem.result)
        self._tensors = {Arg.SRC: self._source, Arg.DST: self.result}
        self._x = self._source.values - _ZERO_POINT * problem.has_zero_point
        self._attributes = self._with_attributes(reproducer)
        self.found: Implementation | None = None
        self.expected = getattr(self, f"_{problem.operation}")()
        for index, kind in enumerate(problem.post_ops):
            addend = self._tensors.get(post_op_argument(index, Arg.SRC_1))
            self.expected = (
                np.maximum(self.expected, 0) if kind == "eltwise" else self.expected + addend.values
            )

    def advance_to(self, kernel: str) -> None:
        while self.found and not re.search(kernel, self.found.name):
            self.found = self.found if self.found.advance() else None

    def results(self, runs: int) -> Iterator[np.ndarray]:
        found = self.found
        places = {argument: (tensor.descriptor, tensor.bytes) for argument, tensor in self._tensors.items()}
        if self._problem.operation.endswith("convolution"):
            wanted, plain = found.descriptor(Arg.WEIGHTS), self._weights.layout
            places[Arg.WEIGHTS] = wanted, reordered(self._weights.array, Layout.plain(plain.type), wanted)
        scratch = found.descriptor(Arg.SCRATCHPAD)
        places[Arg.SCRATCHPAD] = scratch, _memory_for(scratch)
        memories = {
            int(argument): Memory(each, data.ctypes.data) for argument, (each, data) in places.items()
        }
        primitive = Primitive(found)
        invocation, execute = Invocation(primitive, Stream(), memories), library().dnnl_primitive_execute
        execute = functools.partial(without_signals, execute) if primitive.needs_signal_mask else execute
        for _ in range(runs):
            check(execute(*invocation.arguments), "primitive_execute")
            yield self.result.array

    def _drawn(self, spec: TensorSpec, bounds: Sequence[float]) -> Tensor:
        low, high = bounds
        values = np.full(spec.shape, float(low)) if low == high else self._rng.uniform(low, high, spec.shape)
        return Tensor(
            spec, values.astype(np.float32).astype(float) if spec.data_type == "f32" else np.rint(values)
        )

    def _with_attributes(self, reproducer: Reproducer) -> Attributes:
        post_ops, masks = [], {}
        for index, kind in enumerate(self._problem.post_ops):
            if kind == "eltwise":
                post_ops.append(EltwisePostOp("eltwise_relu"))
            else:
                shape = reproducer.post_op_operand or self._problem.result.shape
                operand = self._drawn(TensorSpec(shape), reproducer.source_values)
                post_ops.append(BinaryPostOp("binary_add", operand.descriptor))
                self._tensors[post_op_argument(index, Arg.SRC_1)] = operand
        if self._problem.has_zero_point:
            self._tensors[Arg.ZERO_POINTS + Arg.SRC] = Tensor(
                TensorSpec((1,), "s32"), np.array([_ZERO_POINT])
            )
            masks[Arg.ZERO_POINTS + Arg.SRC] = 0
        return Attributes(post_ops, masks)

    # Each of these asks oneDNN for an implementation, and returns the right answer.

    def _convolution(self, transposed: bool = False) -> np.ndarray:
        problem, sliding = self._problem, self._problem.sliding
        bias = self._tensors[Arg.BIAS] = self._drawn(TensorSpec(problem.result.shape[1:2]), (-100, 100))
        tensors = (
            self._source.descriptor,
            Descriptor.of(problem.weights),
            bias.descriptor,
            self.result.descriptor,
        )
        self.found = operations.convolution(
            *tensors, self._attributes, sliding=sliding, transposed=transposed
        )
        weight = self._weights.values.reshape(-1, problem.group_channels, *sliding.kernel)
        pads = tuple(zip(sliding.pads_before, sliding.pads_after, strict=True))
        groups = problem.weights.shape[0] if problem.is_grouped else 1
        layer = layers.deconv if transposed else layers.conv
        geometry = {"strides": sliding.strides, "dilations": sliding.dilations, "pads": pads}
        return layer(self._x, weight, bias.values, groups=groups, **geometry)

    def _deconvolution(self) -> np.ndarray:
        return self._convolution(transposed=True)

    def _matmul(self) -> np.ndarray:
        self._tensors[Arg.WEIGHTS] = self._weights
        self.found = operations.matmul(
            self._source.descriptor, self._weights.descriptor, self.result.descriptor, self._attributes
        )
        return self._x @ self._weights.values

    def _binary(self) -> np.ndarray:
        self._tensors[Arg.SRC_1] = self._weights
        tensors = self._source.descriptor, self._weights.descriptor, self.result.descriptor
        self.found = operations.binary("binary_add", *tensors, self._attributes)
        return self._x + self._weights.values

    def _reorder(self) -> np.ndarray:
        self.found = operations.reorder(self._source.descriptor, self.result.descriptor, self._attributes)
        return self._x

    def _concat(self) -> np.ndarray:
        count, source = self._problem.sources, self._tensors.pop(Arg.SRC)
        self._tensors |= {Arg.MULTIPLE_SRC + index: source for index in range(count)}
        self.found = operations.concat([source.descriptor] * count, self.result.descriptor, axis=1)
        return np.concatenate([self._x] * count, axis=1)

    def _reduction(self) -> np.ndarray:
        algorithm = self._problem.algorithm
        self.found = operations.reduction(algorithm, self._source.descriptor, self.result.descriptor)
        return getattr(np, algorithm.removeprefix("reduction_"))(self._x, axis=-1, keepdims=True)

    def _eltwise(self) -> np.ndarray:
        algorithm = self._problem.algorithm
        self.found = operations.eltwise(EltwisePostOp(algorithm), self._source.descriptor)
        return ELTWISE[algorithm.removeprefix("eltwise_")].reference(self._x)
