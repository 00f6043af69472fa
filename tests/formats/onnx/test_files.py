"""Reading ONNX files: functions, initializers, external data, declared shapes, order, and damage."""

import functools
import os
import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import dnnlfuse
from testkit.checks import assert_close
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized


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


def move_behind_link(link, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    link.rename(target)
    link.symlink_to(os.path.relpath(target, link.parent))
    return target


@pytest.fixture
def snapshot(tmp_path):
    (folder := tmp_path / "models--me--net/snapshots/abc/onnx").mkdir(parents=True)
    return folder


@pytest.mark.parametrize("shared", [(), ("weights",), ("weights", "model.onnx")], ids=str)
def test_external_data_in_hugging_faces_cache(net, tmp_path, snapshot, shared):
    expected = save_with_external_data(net, snapshot)
    for name, digest in {"model.onnx": "0a11", "weights": "f3b2"}.items():
        blob = move_behind_link(snapshot / name, tmp_path / "models--me--net/blobs" / digest)
        if name in shared:
            move_behind_link(blob, tmp_path / "blobs" / digest[:2] / digest)
    assert_close(dnnlfuse.load(snapshot / "model.onnx").run(net.feeds), expected)


@pytest.mark.parametrize(
    "route",
    [
        ["token"],
        ["models--me--net/blobs/f3b2", "token"],
        ["blobs/f3/f3b2", "token"],
        ["models--other--net/blobs/f3b2"],
        ["models--other--net/blobs/f3b2", "blobs/f3/f3b2"],
    ],
    ids=str,
)
def test_a_link_in_that_cache_leads_to_no_other_file(net, tmp_path, snapshot, route):
    save_with_external_data(net, snapshot)
    move_behind_link(snapshot / "model.onnx", tmp_path / "blobs/0a/0a11")
    functools.reduce(move_behind_link, [tmp_path / stop for stop in route], snapshot / "weights")
    with pytest.raises(dnnlfuse.FormatError, match="outside the model's folder"):
        dnnlfuse.load(snapshot / "model.onnx")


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


@pytest.mark.parametrize("mode", ["mse", "none"])
@pytest.mark.parametrize("samples", [1, 4])
def test_a_declared_batch_is_as_free_in_int8_as_in_float(net, tmp_path, mode, samples):
    x = net("Relu", net("Conv", net.input(4, 8, 6, 6), net.random(8, 8, 3, 3), net.random(8)))
    x = net(
        "Flatten", net("MaxPool", net("Add", net("Conv", x, net.random(8, 8, 1, 1)), x), kernel_shape=[2, 2])
    )
    model = declaring(net.proto(net("Gemm", x, net.random(72, 5), net.random(5))), [1, 8, 6, 6])
    batch = net.feeds["x0"]
    batch[1:] = batch[0] * np.float32([0.9, 0.8, 0.7]).reshape(3, 1, 1, 1)
    int8 = dnnlfuse.quantize_net(model, calib_data=batch[:samples], calib_mode=mode)
    int8.save(tmp_path / "int8.dnnlfuse")
    for each in (int8, dnnlfuse.load(tmp_path / "int8.dnnlfuse")):
        assert_close([each(batch)], [model(batch)], tolerance=0.05)


def test_a_declared_batch_that_is_built_in_binds_in_int8_too(net):
    y = net("MatMul", net("Reshape", net.input(1, 8), [1, -1]), net.random(8, 4))
    model = declaring(net.proto(net("Softmax", y, axis=0)), [1, 8])
    with pytest.raises(dnnlfuse.InputError, match="as the file declares"):
        dnnlfuse.quantize_net(model, calib_data=net.feeds)(np.ones((2, 8)))
