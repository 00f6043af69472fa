"""Wherever it can, a test does the same to ONNX Runtime itself, so that it checks the interface too."""

import queue

import numpy as np
import pytest

import dnnlfuse
import dnnlfuse.onnxruntime as ours
from dnnlfuse.model import program_of
from dnnlfuse.onednn.threads import default_thread_count
from dnnlfuse.onnxruntime import environment
from testkit.checks import assert_close, relative_error, shared_folders
from testkit.onnx.described import described_feeds, described_model
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import onnxruntime as theirs
from testkit.onnx.oracle import run_unoptimized, unoptimized_session

CONTENT, FEEDS = described_model().SerializeToString(), described_feeds()
Y, Z, DOUBLED = run_unoptimized(described_model(), FEEDS)
META = "producer_name", "graph_name", "domain", "description", "version", "custom_metadata_map"


@pytest.fixture(params=[ours, theirs], ids=["ours", "theirs"])
def ort(request):
    return request.param


@pytest.fixture
def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


@pytest.fixture
def session(ort):
    return ort.InferenceSession(CONTENT, providers=ort.get_available_providers())


def description(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    items = [[(item.name, item.type, item.shape) for item in items] for items in lists]
    return items, [getattr(session.get_modelmeta(), name) for name in META]


def test_it_runs_all_or_some_outputs(session):
    for names in (None, []):
        assert_close(session.run(names, FEEDS), [Y, Z, DOUBLED])
    assert_close(session.run(output_names=("doubled", "y", "y"), input_feed=FEEDS), [DOUBLED, Y, Y])


def test_a_feed_may_be_a_list_a_value_or_an_initializer(ort, session):
    feeds = FEEDS | {"ids": [0, 1, 2, 3, 4], "x": ort.OrtValue.ortvalue_from_numpy(FEEDS["x"])}
    assert_close(session.run(["z", "doubled"], feeds), [Z, DOUBLED])
    assert_close(session.run(["y"], FEEDS | {"w": np.ones(3, np.float32)}), [2 * FEEDS["x"]])


def test_it_describes_a_model_as_onnx_runtime_does_from_a_saved_file_too(tmp_path):
    dnnlfuse.load(CONTENT).save(tmp_path / "saved.dnnlfuse")
    expected = description(theirs.InferenceSession(CONTENT))
    assert expected[0][1][1] == ("z", "tensor(float)", ["rows", 3])
    for source in (CONTENT, tmp_path / "saved.dnnlfuse"):
        assert description(ours.InferenceSession(source)) == expected


@pytest.mark.parametrize("folder", shared_folders("deployed"))
def test_a_deployed_model_has_each_number_and_word_that_onnx_runtime_gives(folder):
    found, expected = (
        description(make(folder / "model.onnx")) for make in (ours.InferenceSession, unoptimized_session)
    )
    assert (found[0][0], found[1][-1]) == (expected[0][0], expected[1][-1])
    for (*item, shape), (*wanted, wanted_shape) in zip(found[0][1], expected[0][1], strict=True):
        assert item == wanted
        assert all(a == b for a, b in zip(shape, wanted_shape, strict=True) if isinstance(b, int))


@pytest.mark.parametrize("suffix", [".dnnlfuse", ".onnx"])
def test_a_quantized_model_keeps_its_metadata(tmp_path, suffix):
    net = OnnxNet()
    proto = net.proto(net("MatMul", net.input(64, 32), net.random(32, 16)))
    proto.metadata_props.add(key="alphabet", value="äbc")
    dnnlfuse.quantize_net(dnnlfuse.load(proto), calib_data=net.feeds).save(tmp_path / f"int8{suffix}")
    session = ours.InferenceSession(tmp_path / f"int8{suffix}")
    assert session.get_modelmeta().custom_metadata_map == {"alphabet": "äbc"}
    assert 0 < relative_error(*session.run(None, net.feeds), *run_unoptimized(proto, net.feeds)) < 0.05


@pytest.mark.parametrize(
    ("names", "changes", "culprit"),
    [
        (["nothing"], {}, "nothing"),
        (None, {"extra": np.ones(1)}, "extra"),
        (None, {"x": np.ones((2, 3))}, r"tensor\(double\)"),
        (None, {"x": np.ones((2, 4), np.float32)}, "x"),
        (None, {"x": np.ones(3, np.float32)}, "x"),
    ],
)
def test_a_wrong_call_is_an_invalid_argument(session, errors, names, changes, culprit):
    with pytest.raises(errors.InvalidArgument, match=culprit):
        session.run(names, FEEDS | changes)


def test_other_mistakes_have_onnx_runtimes_types(ort, session, errors, tmp_path):
    with pytest.raises(ValueError, match="gain"):
        session.run(None, {"x": FEEDS["x"], "ids": FEEDS["ids"]})
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(CONTENT[:60])
    with pytest.raises(TypeError):
        ort.InferenceSession(3)
    with pytest.raises(AttributeError):
        ort.SessionOptions().intra_op_threads = 1
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, FEEDS, options)


def test_a_gpus_provider_is_warned_of(ort):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(
            CONTENT, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
        )
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_the_private_names_that_libraries_read(ort, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(CONTENT)
    session = ort.InferenceSession(path, providers=ort.capi._pybind_state.get_available_providers()[-1:])
    assert (session._model_path, session._providers) == (str(path), ["CPUExecutionProvider"])
    assert session._provider_options == {"CPUExecutionProvider": {}}


def test_harmless_options_are_accepted_and_kept(ort):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode, options.inter_op_num_threads = ort.ExecutionMode.ORT_PARALLEL, 2
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 2)
    session = ort.InferenceSession(CONTENT, sess_options=options)
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert session.get_inputs()[0].shape == [2, 3]
    assert_close(session.run(["y"], FEEDS, ort.RunOptions()), [Y])


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_every_option_of_onnx_runtime_has_its_default(name):
    options = getattr(theirs, name)()
    defaults = {key: getattr(options, key) for key in dir(options) if not key.startswith("_")}
    for key, default in defaults.items():
        if not callable(default):
            assert getattr(getattr(ours, name)(), key) == getattr(default, "value", default)


@pytest.mark.parametrize(("asked", "given"), [(0, default_thread_count()), (1, 1), (3, 3)])
def test_the_thread_count_is_honoured(asked, given):
    options = ours.SessionOptions()
    options.intra_op_num_threads = asked
    assert program_of(ours.InferenceSession(CONTENT, options)._network).settings.threads == given


def test_an_initializer_is_replaced(ort):
    net, options = OnnxNet(), ort.SessionOptions()
    x, weight = net.input(3), net.random(3)
    other = ort.OrtValue.ortvalue_from_numpy(np.float32([1, 2, 3]))
    options.add_initializer(weight, other)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(net.proto(net("Mul", x, weight)).SerializeToString(), options)
    assert_close(session.run(None, net.feeds), [net.feeds[x] * [1, 2, 3]])


@pytest.mark.parametrize(
    ("ask", "name"),
    [
        (lambda options: setattr(options, "enable_profiling", True), "enable_profiling"),
        (lambda options: setattr(options, "optimized_model_filepath", "x.onnx"), "optimized_model_filepath"),
        (lambda options: options.register_custom_ops_library("ops.so"), "register_custom_ops_library"),
        (lambda options: options.add_session_config_entry("ep.context_enable", "1"), "ep.context_enable"),
        (lambda _: ours.OrtValue.ortvalue_from_numpy(np.ones(1), "cuda"), "cuda"),
        (lambda _: ours.OrtValue.ortvalue_from_numpy(np.array(["text"])), "element type"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(ask, name):
    options = ours.SessionOptions()
    with pytest.raises(dnnlfuse.UnsupportedError, match=name):
        ask(options)
        ours.InferenceSession(CONTENT, options)


def test_a_value_shares_its_array(ort):
    array = np.zeros((2, 3), np.int32)
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(np.ones_like(array))
    assert array.all() and value.data_ptr() == array.ctypes.data
    facts = value.shape(), value.data_type(), value.element_type(), value.device_name(), value.is_tensor()
    assert facts == ([2, 3], "tensor(int32)", 6, "cpu", True)


@pytest.mark.parametrize("code", "?bBhHiIlLefd")
def test_element_types_have_onnx_runtimes_names_and_numbers(code):
    mine, other = (
        ort.OrtValue.ortvalue_from_shape_and_type([1], np.dtype(code).type) for ort in (ours, theirs)
    )
    assert (mine.data_type(), mine.element_type()) == (other.data_type(), other.element_type())


def test_it_runs_on_values(ort, session):
    values = {name: ort.OrtValue.ortvalue_from_numpy(feed) for name, feed in FEEDS.items()}
    assert_close([value.numpy() for value in session.run_with_ort_values(["z"], values)], [Z])


def bound(ort, session, x):
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("ids", ort.OrtValue.ortvalue_from_numpy(FEEDS["ids"]))
    binding.bind_cpu_input("gain", FEEDS["gain"])
    return binding


def test_a_binding_reads_and_writes_the_programs_own_memory(ort, session):
    x, y, z = (
        FEEDS["x"].copy(),
        np.empty_like(Y),
        ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32),
    )
    binding = bound(ort, session, x)
    binding.bind_output("doubled")
    binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("z", z)
    for factor in (1, 2):
        session.run_with_iobinding(binding)
        assert_close([y, z.numpy()], [factor * Y, factor * Z])
        assert_close(binding.copy_outputs_to_cpu(), [DOUBLED, factor * Y, factor * Z])
        x *= 2


def test_no_buffer_is_written_if_one_does_not_fit():
    session, y, z = ours.InferenceSession(CONTENT), np.zeros_like(Y), np.zeros((1, 3), np.float32)
    binding = bound(ours, session, FEEDS["x"])
    for name, buffer in {"y": y, "z": z}.items():
        binding.bind_ortvalue_output(name, ours.OrtValue.ortvalue_from_numpy(buffer))
    with pytest.raises(ValueError, match=r"'z' is float32\[2, 3\], but its buffer is float32\[1, 3\]"):
        session.run_with_iobinding(binding)
    assert not y.any()


def test_an_asynchronous_call_reports_its_result_or_its_error():
    session, replies = ours.InferenceSession(CONTENT), queue.Queue()
    session.run_async(["y"], FEEDS, lambda *reply: replies.put(reply), "ticket")
    results, *rest = replies.get(timeout=60)
    assert_close(results, [Y])
    assert rest == ["ticket", ""]
    session.run_async(["nothing"], FEEDS, lambda *reply: replies.put(reply), None)
    assert "no output 'nothing'" in replies.get(timeout=60)[2]


def test_the_modules_seed_repeats_a_sequence_of_draws(monkeypatch):
    monkeypatch.setattr(environment, "_seeds", None)
    net = OnnxNet()
    session = ours.InferenceSession(net.proto(net("RandomNormalLike", net.input(8))).SerializeToString())

    def two_calls(seed):
        ours.set_seed(seed)
        return [session.run(None, net.feeds)[0].tolist() for _ in range(2)]

    first = two_calls(1)
    assert first == two_calls(1) != two_calls(2)
    assert first[0] != first[1]
