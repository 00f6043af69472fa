"""Products by a gate, which a layer's kernel takes on its way in or out."""

from __future__ import annotations

from dataclasses import replace

from dnnlfuse.kernels.groups.finding import Chains, Group, nested
from dnnlfuse.kernels.native.direct import direct_from, is_plain_pointwise
from dnnlfuse.kernels.native.encoding import gates_of
from dnnlfuse.kernels.native.images import image_read
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.proposal import NativeProposal, Read
from dnnlfuse.plan.steps import Tensor
from dnnlfuse.selectors import Chain, Refusal
from dnnlfuse.sizes import alike


def gated_layers(free: Chains, last: Chain) -> Group | Refusal | None:
    """The first half of a gated MLP: the product of two layers that read one tensor."""
    layer, product = last.head, last.nodes[-1]
    if layer.op != "fc" or product.op != "mul" or not free.is_float_layer(layer):
        return None
    x, other = layer.operands[0], product.other_operand(last.nodes[-2].output)
    first = free.giving(other)
    if (
        not first
        or first.head.op != "fc"
        or first.head.operands[0] is not x
        or not free.is_float_layer(first.head)
    ):
        return None
    if not alike(other.shape, last.output.shape):
        return None
    if objection := free.objection_to_joining(first, product):
        return Refusal(product, f"its two layers are not one step: {objection}")

    def propose(plan: PlanBuilder) -> NativeProposal | None:
        one, two = (direct_from(plan, chain, Read.plain(x)) for chain in (first, last))
        if not (one and two and two.fields["epilogue"]["multiplies"]):
            return None
        between = Tensor.fresh(one.result)
        epilogue = {**two.fields["epilogue"], "addend_after": between}
        fields = {"first": nested(one, result=between), "second": nested(two, epilogue=epilogue)}
        names = (*one.post_ops, *two.post_ops)
        return NativeProposal(plan.target.microkernels["gated"], fields, two.result, names, "gated")

    return Group("fc", (first, last), propose)


def gated_input(free: Chains, last: Chain) -> Group | Refusal | None:
    """Squeeze-and-excite: a factor for each channel of each image, and then a pointwise layer."""
    layer = last.head
    scaling = free.giving(layer.operands[0]) if layer.op == "conv" and free.is_float_layer(layer) else None
    if not scaling or scaling.links or not (gates := gates_of(scaling.head)):
        return None
    x = scaling.head.other_operand(gates)
    objection = (
        free.objection_to_joining(scaling, layer) if is_plain_pointwise(layer) else "it is not pointwise"
    )
    if objection:
        return Refusal(layer, f"the scaling of its channels is a step of its own: {objection}")

    def propose(plan: PlanBuilder) -> NativeProposal | None:
        proposal = direct_from(plan, last, image_read(plan, x), Read.plain(gates))
        return proposal and replace(proposal, detail="scales its channels")

    return Group("conv", (scaling, last), propose)
