"""Long names are shortened, and still told apart."""

from itertools import product

import pytest

from dnnlfuse.page.labels import columns_of, labels_of

PARTS = ("attention/output", "crossattention/output", "intermediate", "output")
FAMILIES = {
    "paths": [f"/encoder/layer.{layer}/{part}/dense/MatMul" for layer, part in product(range(12), PARTS)],
    "two places": [f"/{half}/block.{n}/{'same/' * 9}Add" for half, n in product(("down", "up"), range(3))],
    "no separators": [f"{'a' * 40}{number}{'b' * 40}" for number in range(12)],
    "ends of each other": [f"{'deep/' * depth}MatMul" for depth in (8, 9)],
    "wide letters": [f"层{number}/{'卷积' * 20}" for number in range(3)],
}


@pytest.mark.parametrize("columns", [28, 46])
@pytest.mark.parametrize("names", FAMILIES.values(), ids=FAMILIES)
def test_labels_fit_and_differ(names, columns):
    labels = labels_of(names, columns)
    assert len(set(labels.values())) == len(names)
    for name, label in labels.items():
        assert columns_of(label) <= columns
        assert all(piece in name for piece in label.split("…"))
        assert label[-1] == name[-1]


def test_a_name_is_cut_no_more_than_it_must_be():
    assert labels_of(["short", "a/rather/long/name"], 10) == {
        "short": "short",
        "a/rather/long/name": "…long/name",
    }


def test_no_number_is_cut_in_two():
    assert labels_of(["layer.11/MatMul"], 9) == {"layer.11/MatMul": "…/MatMul"}
