import pytest

from testkit.mxnet.operators import check_operator, normal

X = normal(2, 6, 5, 4) * 3 + 1


@pytest.mark.parametrize("axis", [-1, 0, 1, 2, -3])
def test_layer_norm(axis):
    check_operator("LayerNorm", X, *normal(2, X.shape[axis]), stored=2, axis=axis, eps=0.1)


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_group_norm(groups):
    check_operator("GroupNorm", X, *normal(2, groups), stored=2, num_groups=groups)


@pytest.mark.parametrize(
    ("op", "size", "attrs"), [("LayerNorm", 5, {"axis": 2}), ("GroupNorm", 3, {"num_groups": 3})]
)
def test_statistics_are_outputs_on_request(op, size, attrs):
    check_operator(op, X, *normal(2, size), outputs=3, output_mean_var=True, eps=0.5, **attrs)


@pytest.mark.parametrize("shape", [(2, 3, 7), (2, 3, 4, 5), (1, 3, 2, 3, 4)], ids=str)
def test_instance_norm(shape):
    check_operator("InstanceNorm", normal(*shape) / 10, *normal(2, 3), stored=2)


@pytest.mark.parametrize("attrs", [{}, {"alpha": 0.3, "beta": 0.5, "knorm": 1}], ids=str)
@pytest.mark.parametrize("size", [1, 3, 5, 9])
def test_lrn(size, attrs):
    check_operator("LRN", X, nsize=size, **attrs)
