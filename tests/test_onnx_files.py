"""Reading ONNX files: functions, initializers, external data, declared shapes, order, and damage."""

import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import dnnlfuse
from testkit.checks import assert_close
from testkit.onnx_nets import OnnxNet
from testkit.onnx_oracle import run_unoptimized


@pytest.fixture
def net():
    return OnnxNet()


def layer(net):
    return net("Transpose", net("MatMul", net.input(2, 3), net.random(3, 4), name="product"), name="turn")


def function(name, inputs, nodes, **declared):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, ["y"], nodes, opsets, **declared)


def referring(node, **references):
    for name, reference in references.items():
        node.attribute.append(AttributeProto(name=name, ref_attr_name=reference, type=AttributeProto.INT))
    return node


def with_functions(net):
    join = referring(helper.make_node("Concat", ["a", "b"], ["y"]), axis="along")
    inner = referring(helper.make_node("Join", ["a", "a"], ["twice"], domain="local"), along="first")
    flat = referring(helper.make_node("Flatten", ["twice"], ["y"]), axis="second")
    net.functions += [
        function("Join", ["a", "b"], [join], attribute_protos=[helper.make_attribute("along", 1)]),
        function("Double", ["a"], [inner, flat], attributes=["first", "second"]),
    ]
    x = net.input(2, 3, 4)
    return [
        net("local:Join", x, x),
        net("local:Double", x, first=2, second=2),
        net("local:Double", x, first=0),
    ]


def test_local_functions_nest_and_take_attributes(net):
    net.check(*with_functions(net))


def test_a_function_that_calls_itself_is_refused(net):
    net.functions.append(function("Again", ["a"], [helper.make_node("Again", ["a"], ["y"], domain="local")]))
    with pytest.raises(dnnlfuse.FormatError, match="nest more than"):
        dnnlfuse.load(net.proto(net("local:Again", net.input(2))))


def test_a_feed_overrides_an_initializer_that_is_an_input(net, tmp_path):
    weight, shape = net.random(3, 4), net.constant([4, 2])
    y = net("Reshape", net("MatMul", net.input(2, 3), net("Identity", weight)), shape)
    net.graph.input.append(helper.make_tensor_value_info(weight, TensorProto.FLOAT, [3, 4]))
    net.graph.input.append(helper.make_tensor_value_info(shape, TensorProto.INT64, [2]))
    model = net.check(y)
    model.save(tmp_path / "model.dnnlfuse")
    assert model.input_names == ["x0"]
    changes = {weight: np.ones((3, 4), "f")}, {shape: np.array([1, 8])}
    for each in (model, dnnlfuse.load(tmp_path / "model.dnnlfuse")):
        for changed in (*changes, changes[0] | changes[1], {}):
            assert_close(each.run(net.feeds | changed), run_unoptimized(net.proto(y), net.feeds | changed))


def test_another_initializer_is_replaced_by_params_but_not_by_a_feed(net):
    proto, ones = net.proto(layer(net)), np.ones((3, 4), "f")
    with pytest.raises(dnnlfuse.InputError, match="no input 'c0'"):
        dnnlfuse.load(proto).run(net.feeds | {"c0": ones})
    assert_close(dnnlfuse.load(proto, {"c0": ones}).run(net.feeds), [(net.feeds["x0"] @ ones).T])


def test_sparse_initializers(net):
    values, places = np.array([2, 3], "f"), np.array([[0, 1], [2, 0]])
    parts = numpy_helper.from_array(values, "sparse"), numpy_helper.from_array(places)
    net.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3, 2]))
    net.check(net("MatMul", net.input(2, 3), "sparse"))


def save_with_external_data(net, folder, **entries):
    """Returns the right answer. `entries` replace those that say where the weight is."""
    proto = net.proto(layer(net))
    expected = run_unoptimized(proto, net.feeds)
    folder.mkdir(exist_ok=True)
    [weight] = proto.graph.initializer
    (folder / "weights").write_bytes(b"skip" + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": "weights", "offset": 4, "length": 48} | entries).items():
        weight.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return expected


@pytest.mark.parametrize("form", ["file", "folder", "zip", "gztar"])
def test_external_data_is_found_beside_the_model(net, tmp_path, form):
    expected = save_with_external_data(net, folder := tmp_path / "model")
    paths = {"file": folder / "model.onnx", "folder": folder}
    path = paths.get(form) or shutil.make_archive(tmp_path / "packed", form, tmp_path, "model")
    assert_close(dnnlfuse.load(path).run(net.feeds), expected)


@pytest.mark.parametrize("route", ["parent", "absolute", "link"])
def test_external_data_must_lie_inside_the_folder(net, tmp_path, route):
    (outside := tmp_path / "outside").write_bytes(bytes(52))
    location = {"parent": "../outside", "absolute": outside, "link": "link"}[route]
    save_with_external_data(net, folder := tmp_path / "model", location=location)
    (folder / "link").symlink_to(outside)
    with pytest.raises(dnnlfuse.FormatError, match="outside the model's folder"):
        dnnlfuse.load(folder / "model.onnx")


@pytest.mark.parametrize(
    "entries",
    [{"location": "gone"}, {"location": "."}, {"offset": 5}, {"offset": -1}, {"offset": "x"}, {"length": 4}],
    ids=str,
)
def test_external_data_that_does_not_fit_is_refused(net, tmp_path, entries):
    save_with_external_data(net, tmp_path, **entries)
    with pytest.raises(dnnlfuse.FormatError, match="initializer 'c0'"):
        dnnlfuse.load(tmp_path / "model.onnx")


def test_external_data_needs_a_path(net, tmp_path):
    save_with_external_data(net, tmp_path)
    with pytest.raises(dnnlfuse.FormatError, match="load the model by its path"):
        dnnlfuse.load(onnx.load(tmp_path / "model.onnx", load_external_data=False))


def declaring(proto, shape):
    proto.graph.input[0].CopyFrom(helper.make_tensor_value_info("x0", TensorProto.FLOAT, shape))
    return dnnlfuse.load(proto)


@pytest.mark.parametrize("shape", [["rows", 3], [None, 3], [-1, 3], None])
def test_a_symbolic_size_takes_any_number(net, shape):
    model = declaring(net.proto(layer(net)), shape)
    assert [model(np.ones((rows, 3))).shape for rows in (1, 5)] == [(4, 1), (4, 5)]


@pytest.mark.parametrize("fed", [(4, 3), (2, 6), (2, 3, 1)])
def test_a_declared_size_binds(net, fed):
    model = declaring(net.proto(net("Reshape", net.input(2, 3), [2, -1, 1, 1])), [2, 3])
    with pytest.raises(dnnlfuse.InputError, match=r"expected \(2, 3\) as the file declares"):
        model(np.ones(fed))


def test_a_declared_batch_is_free_where_samples_stay_apart(net):
    model = declaring(net.proto(net("Gemm", net.input(1, 3), net.random(4, 3), transB=1)), [1, 3])
    assert_close([model(np.tile(net.feeds["x0"], (5, 1)))], [np.tile(model(**net.feeds), (5, 1))])


def test_nodes_may_come_in_any_order(net):
    y = layer(net)
    net.graph.node.reverse()
    net.check(y)


@pytest.mark.parametrize(
    ("side", "name", "message"),
    [
        ("input", "turn:0", "cycle"),
        ("input", "nowhere", "nothing gives 'nowhere'"),
        ("output", "x0", "cycle"),
    ],
)
def test_faulty_wiring_is_refused(net, side, name, message):
    proto = net.proto(layer(net))
    getattr(proto.graph.node[0], side)[0] = name
    with pytest.raises(dnnlfuse.FormatError, match=message):
        dnnlfuse.load(proto)


def test_every_unsupported_operator_is_named_and_can_be_cut_off(net):
    y = layer(net)
    ends = (
        net("other:Second", net("other:First", y, name="a"), name="b"),
        net("Flatten", y, name="c", fancy=1),
    )
    net("other:Unread", y)
    with pytest.raises(
        dnnlfuse.UnsupportedError, match=r"First at node 'a'.*Second at node 'b'.*'c'.*'fancy'"
    ) as caught:
        dnnlfuse.load(net.proto(*ends))
    assert "Unread" not in str(caught.value)
    model = dnnlfuse.load(net.proto(*ends), outputs=["product", y])
    product, turned = model.run(net.feeds)
    assert model.output_names == ["product", y]
    assert_close(
        [product, turned], [net.feeds["x0"] @ numpy_helper.to_array(net.graph.initializer[0]), product.T]
    )
    with pytest.raises(dnnlfuse.InputError, match="Did you mean 'product'"):
        dnnlfuse.load(net.proto(*ends), outputs="produkt")


def test_an_opset_from_the_future_is_refused():
    net = OnnxNet(onnx.defs.onnx_opset_version() + 1)
    with pytest.raises(dnnlfuse.UnsupportedError, match="upgrade"):
        dnnlfuse.load(net.proto(layer(net)))


@pytest.fixture(scope="module")
def specimen(tmp_path_factory):
    net = OnnxNet()
    joined, *others = with_functions(net)
    y = net("Conv", net("Pad", joined, [0, 0, 1, 0, 0, 1]), net.random(1, 6, 1), strides=[2])
    y = net("Slice", net("Reshape", y, net("Concat", net("Shape", y, end=1), [-1], axis=0)), [0], [2], [1])
    body = helper.make_graph(
        [helper.make_node("NonZero", [y], ["z"])], "", [], [onnx.ValueInfoProto(name="z")]
    )
    found = net("If", net.fed(np.array(True)), then_branch=body, else_branch=body)
    content = net.proto(found, *others).SerializeToString()
    return content, net.feeds, tmp_path_factory.mktemp("mutants") / "model.onnx"


@settings(max_examples=250)
@given(st.randoms(use_true_random=True))
def test_a_damaged_file_gives_a_result_or_an_error_of_ours(specimen, random):
    content, feeds, path = specimen
    damaged = bytearray(content)
    for _ in range(random.randint(1, 2)):
        damaged[random.randrange(len(content))] ^= random.choice([1, 2, 4, 128, random.randrange(256)])
    path.write_bytes(damaged[: random.randrange(len(content))] if random.random() < 0.1 else damaged)
    try:
        model = dnnlfuse.load(path, threads=1)
        results = model.run(feeds)
        model.save(path.with_suffix(".dnnlfuse"))
        str(model.explain(feeds))
    except dnnlfuse.Error as error:
        assert str(error)
    else:
        assert len(results) == len(model.output_names)
