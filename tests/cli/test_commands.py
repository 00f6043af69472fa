"""Each command from its arguments to its files and its output, and the ways in which each can fail."""

import io
import itertools
import json
import os
import pickle
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dnnlfuse
from dnnlfuse import sym
from dnnlfuse.cli import commands, main
from dnnlfuse.cli.images import Preprocessing
from testkit.checks import assert_close, relative_error
from testkit.mxnet.checkpoints import npy_bytes, params_bytes, write_files, zip_bytes
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized

ROOT = Path(__file__).parents[2]
ORANGE = (200, 100, 50)


def write_checkpoint(prefix, symbol, params):
    files = {f"{prefix}-symbol.json": symbol.tojson().encode(), f"{prefix}-0000.params": params_bytes(params)}
    write_files(Path(), files)


def picture(image, format="PNG", **options):
    image.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


@pytest.fixture(autouse=True)
def files(net, tmp_path, monkeypatch):
    """What docs/commands.md takes for granted. Returns the model's answer to `x.npy`, from NumPy."""
    monkeypatch.chdir(tmp_path)
    y = net.batch_norm(net.conv(net.input(20, 3, 32, 32), 3, 8, name="conv"), 8, name="bn")
    y = sym.relu(net.conv(sym.relu(y, name="relu"), 8, 8, name="conv2"))
    y = net.fc(sym.Pooling(y, global_pool=True, pool_type="avg", name="pool"), 8, 4, name="fc")
    write_checkpoint("net", y, net.params)
    np.save("x.npy", net.feeds["data"])
    photos = net.rng.integers(0, 256, (3, 40, 50, 3), np.uint8)
    write_files(Path("photos"), {f"{i}.png": picture(Image.fromarray(p)) for i, p in enumerate(photos)})
    return net.load(y, backend="REFERENCE")(**net.feeds)


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        run.out, run.err = capsys.readouterr()
        if "--json" in line and not status:
            return json.loads(run.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))
        return run.out

    return run


@pytest.fixture
def calibrated_on(monkeypatch):
    """The batches that reach `quantize_net`."""
    batches = []

    def spy(model, calib_data, **options):
        batches[:] = calib_data
        return dnnlfuse.quantize_net(model, calib_data=batches, **options)

    monkeypatch.setattr(commands, "quantize_net", spy)
    return batches


def test_the_examples_in_the_manual_work(run):
    text = (ROOT / "docs" / "commands.md").read_text()
    lines = [line for block in re.findall(r"```sh\n(.*?)```", text, re.S) for line in block.splitlines()]
    for line in lines:
        run(line.removeprefix("dnnlfuse "))
    assert len(lines) > 10
    (python,) = re.findall(r"```python\n(.*?)```", text, re.S)
    exec(python, {})


@pytest.mark.parametrize(
    "given", ["x.npy", "data=x.npy", "named.npz", "unnamed.npz", "a=b.npy", "data=a=b.npy"]
)
def test_run(run, files, given):
    x = np.load("x.npy")
    np.savez("named.npz", data=x)
    np.savez_compressed("unnamed.npz", x)
    np.save("a=b.npy", np.asfortranarray(x.astype(">f8")))
    (summary,) = run(f"run net --input {given} --output y.npz --json")["outputs"]
    assert_close([np.load("y.npz")["fc_output"]], [files])
    assert (summary["shape"], summary["max"]) == ([20, 4], pytest.approx(files.max(), rel=1e-4))


def test_run_gives_unnamed_arrays_to_the_remaining_inputs(run):
    write_checkpoint("minus", sym.Variable("a") - sym.Variable("b"), {})
    np.save("five.npy", [5, np.nan])
    np.save("two.npy", [2, 2])
    assert (
        run("run minus --input two.npy --input a=five.npy --output y.npy --json")["outputs"][0]["max"] is None
    )
    np.testing.assert_array_equal(np.load("y.npy"), [3, np.nan])


def test_explain(run):
    steps = run("explain net --shape data=1,3,32,32 --json")["steps"]
    assert ["conv", "bn", "relu"] in [step["nodes"] for step in steps]
    assert "conv, bn, relu" not in run("explain net --shape '(1, 3, 32, 32)' --backend NONE")
    assert not run.err
    assert "conv, bn, relu" in run("explain net")
    assert run.err == "dnnlfuse: assuming data=1,3,224,224; --shape gives another\n"


def test_a_shape_that_the_file_settles_needs_no_flag_and_no_note(run):
    net = OnnxNet()
    y = net("MatMul", net.input(1, 7), net.random(7, 3))
    net.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 7
    Path("fixed.onnx").write_bytes(net.proto(y).SerializeToString())
    assert run("bench fixed.onnx --calls 1 --json")["shapes"] == {"x0": [1, 7]}
    assert not run.err


def test_quantize_and_its_pages(run, files):
    report = run("quantize net --calib x.npy --exclude fc --output small.dnnlfuse --html q.html --json")
    assert [layer["precision"] == "int8" for layer in report["layers"]] == [True, True, False]
    error = relative_error(dnnlfuse.load("small.dnnlfuse")(np.load("x.npy")), files)
    assert 1e-5 < error < 0.02
    assert 1e-5 < report["output_errors"]["fc_output"] < 0.02
    assert not run.err
    run("explain small.dnnlfuse --input x.npy --against net --html e.html")
    assert all('"accumulated_error":' in Path(name).read_text() for name in ("q.html", "e.html"))
    assert "3 of 3 layers" in run("quantize net --calib-mode none --shape 1,3,8,8 --output dynamic.dnnlfuse")


@pytest.mark.parametrize(
    ("flags", "lengths"),
    [
        ("x.npy", [8, 8, 4]),
        ("data=x.npy --batch-size 15", [15, 5]),
        ("labelled.npz", [8, 8, 4]),
        ("arrays", [1, 8, 1, 8, 2]),
    ],
)
def test_arrays_are_calibrated_in_batches(run, calibrated_on, flags, lengths):
    x = np.load("x.npy")
    np.savez("labelled.npz", label=np.arange(20), data=x)
    parts = {"0.npy": npy_bytes(x[0]), "1.npy": npy_bytes(x[1:10]), "._1.npy": b"?", "notes.txt": b"?"}
    write_files(Path("arrays"), parts | {"more/2.npz": zip_bytes({"data.npy": npy_bytes(x[10:])})})
    run(f"quantize net --output small.dnnlfuse --calib {flags}")
    assert [len(batch["data"]) for batch in calibrated_on] == lengths
    np.testing.assert_array_equal(np.concatenate([batch["data"] for batch in calibrated_on]), x)


def test_a_folder_of_images_is_calibrated(run, calibrated_on):
    orange = picture(Image.new("RGB", (9, 7), ORANGE))
    strays = {".DS_Store": b"?", "Thumbs.db": b"?", "__MACOSX/a.png": b"?"}
    write_files(Path("album"), {"cats/a.PNG": orange, "dogs/really a png.jpg": orange} | strays)
    Path("album/dogs/loop").symlink_to("..")
    run("quantize net --calib album --size 4,6 --bgr --mean 10,20,30 --std 2 --output small.dnnlfuse")
    expected = np.broadcast_to(np.reshape([20, 40, 85], (3, 1, 1)), (2, 3, 4, 6))
    np.testing.assert_array_equal(calibrated_on[0]["data"], expected)
    assert run.err == "dnnlfuse: skipping 'Thumbs.db'\n"
    run("quantize net --calib album --shape 1,3,4,4 --mean .5 --pixel-max 1 --samples 1 --output a.dnnlfuse")
    np.testing.assert_allclose(
        calibrated_on[0]["data"][:, :, 0, 0], [np.divide(ORANGE, 255) - 0.5], atol=1e-6
    )


def test_images_follow_a_model_that_takes_grey_with_channels_last(run, net, calibrated_on):
    y = net.conv(sym.transpose(sym.Variable("data"), axes=(0, 3, 1, 2)), 1, 4)
    write_checkpoint("grey", y, net.params)
    run("quantize grey --calib photos --size 5,6 --output small.dnnlfuse")
    assert calibrated_on[0]["data"].shape == (3, 5, 6, 1)


def read_image(content, size=(2, 2), resize=None):
    Path("image.png").write_bytes(content)
    return Preprocessing(3, True, size, resize, 255, (0,), (1,), False).read(Path("image.png"))


def palette(**options):
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, *ORANGE])
    return picture(image, **options)


IMAGES = {
    "grey": (picture(Image.new("L", (4, 4), 90)), 90),
    "black and white": (picture(Image.new("1", (4, 4), 1)), 255),
    "opaque": (picture(Image.new("RGBA", (4, 4), (*ORANGE, 255))), ORANGE),
    "transparent": (picture(Image.new("RGBA", (4, 4), (*ORANGE, 0))), 255),
    "grey with alpha": (picture(Image.new("LA", (4, 4), (0, 51))), 204),
    "palette": (palette(), ORANGE),
    "transparent palette": (palette(format="GIF", transparency=1), 255),
    "16-bit PNG": (picture(Image.fromarray(np.full((4, 4), 90 * 257, np.uint16))), 90),
    "16-bit TIFF": (picture(Image.fromarray(np.full((4, 4), 90 * 257, ">u2")), "TIFF"), 90),
    "16-bit PGM": (b"P5 4 4 65535\n" + bytes([90] * 32), 90),
    "CMYK": (picture(Image.new("CMYK", (8, 8), (55, 155, 205, 0)), "JPEG", quality=100), ORANGE),
    "WebP": (picture(Image.new("RGB", (4, 4), ORANGE), "WEBP", lossless=True), ORANGE),
}


@pytest.mark.parametrize("kind", IMAGES)
def test_an_image_gives_the_colour_that_a_viewer_shows(kind):
    content, colour = IMAGES[kind]
    np.testing.assert_allclose(read_image(content), np.broadcast_to(colour, (2, 2, 3)), atol=1)


def test_an_image_is_turned_upright_and_its_centre_is_cut_out():
    upright = np.arange(4 * 8 * 3, dtype=np.uint8).reshape(4, 8, 3)
    (exif := Image.Exif())[0x0112] = 6
    content = picture(Image.fromarray(np.rot90(upright)), exif=exif)
    np.testing.assert_array_equal(read_image(content, (4, 4)), upright[:, 2:6])
    np.testing.assert_array_equal(read_image(content, (2, 2), resize=4), upright[1:3, 3:5])


def test_bench(run):
    report = run("bench net --shape 2,3,8,8 --calls 7 --threads 1 --backend none --json")
    assert (report["calls"], report["threads"], report["backend"]) == (7, 1, "NONE")
    assert 0 < report["milliseconds"]["p50"] <= report["milliseconds"]["p99"]
    assert report["samples_per_second"] == pytest.approx(2 * report["calls_per_second"])
    assert "data=20,3,32,32" in run("bench net --input x.npy --seconds 0.01")


def test_profile(run):
    steps = run("profile net --shape 1,3,8,8 --calls 3 --trace trace.json --json")["steps"]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["args"]["nodes"] for event in events] == [
        s["nodes"] for s in steps if s["engine"] != "view"
    ]
    assert all(one["ts"] + one["dur"] <= next["ts"] for one, next in itertools.pairwise(events))
    assert sum(step["share_of_time"] for step in steps) == pytest.approx(1)


def test_compare(run, net):
    weight = next(name for name, array in net.params.items() if array.shape == (8, 8, 3, 3))
    Path("other.params").write_bytes(params_bytes(net.params | {weight: net.params[weight] * 2}))
    both = "compare net net --params net-0000.params --params other.params --input data=x.npy"
    assert "Worst layer: conv2," in run(both)
    alone = run("compare net --input x.npy --json")
    assert [layer["node"] for layer in alone["layers"]] == ["conv", "conv2", "pool", "fc"]
    assert 0 < max(layer["accumulated_error"] for layer in alone["layers"]) < 1e-5


def test_convert(run, files):
    import onnx

    assert run("convert net net.dnnlfuse") == run("convert net.dnnlfuse net.onnx") == ""
    assert_close(run_unoptimized(onnx.load("net.onnx"), {"data": np.load("x.npy")}), [files])


def test_info(run, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    facts = run("info --json")
    assert (facts["dnnlfuse"], facts["numpy"], facts["threads"]) == (dnnlfuse.__version__, np.__version__, 3)
    assert re.search(r"^onednn +\| 3\.", run("info"), re.M)


@pytest.mark.parametrize("command", ["explain", "run", "profile --calls 1", "compare", "bench --calls 1"])
def test_names_stay_text_and_whole(run, net, command):
    name = "[bold]:smile:\x1b[2J\n" + "long" * 3000
    write_checkpoint("odd", net.conv(sym.Variable(f"{name}_input"), 3, 2, name=name), net.params)
    assert "[bold]:smile:\\x1b[2J\\n" + "long" * 3000 in run(f"{command} odd --input x.npy")
    assert "\x1b" not in run.out


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


QUANTIZE = "quantize net --output small.dnnlfuse --calib"
MISTAKES = {
    "run nothing --input x.npy": "no file or folder nothing",
    "run net": "give --input for 'data'",
    "run net --input dta=x.npy": "Did you mean 'data'",
    "run net --input x.npy --input x.npy": "one array too many",
    "run net --input data=x.npy --input data=x.npy": "given twice",
    "run net --input missing.npy": "cannot read missing.npy",
    "run net --input photos": "cannot read photos",
    "run net --input empty.npy": "empty.npy is empty",
    "run net --input cut.npy": "cut.npy is damaged",
    "run net --input header.npy": "header.npy is damaged",
    "run net --input cut.npz": "cut.npz is damaged",
    "run net --input pickle.npy": "not an .npy or .npz",
    "run net --input objects.npy": "pickled objects",
    "run net --input objects.npz": "pickled objects",
    "run net --input words.npy": "expected numbers",
    "run net --input flat.npy": "node 'conv'",
    "run net --input x.npy --output y.txt": "must end in .npy or .npz",
    "run net --input x.npy --output nowhere/y.npz": "there is no folder",
    "run net --input x.npy --outputs conv --outputs pool --output y.npy": "name an .npz",
    "run net --input x.npy --params none.params": "none.params",
    "run net --input '\x1b[2J'": "\\x1b[2J",
    "explain net --shape 1,3,-1,x": "is not a shape",
    "explain net --against net": "--html",
    "explain net --html photos": "not a regular file",
    "bench net --backend gpu": "is not a backend",
    "bench net --shape 999999999,3,999,999": "too large",
    "compare net --params a --params b": "more often",
    "convert net net.json": "must end in .dnnlfuse or .onnx",
    "convert net net.dnnlfuse --shape 1,3,8,8": "--shape is for",
    "quantize net --output small.dnnlfuse": "give --calib",
    f"{QUANTIZE} nan.npy": "nan.npy: input 'data' holds NaN",
    f"{QUANTIZE} flat.npy": "flat.npy: node 'conv'",
    f"{QUANTIZE} x.npy --mean 3": "--mean is for a folder of images",
    f"{QUANTIZE} x.npy --exclude cnv": "'conv'",
    f"{QUANTIZE} photos --size 8 --mean 0.485": "add --pixel-max 1",
    f"{QUANTIZE} photos --size 8 --mean 1,2": "2 numbers, for 3",
    f"{QUANTIZE} photos --size 8 --std 0": "--std must be positive",
    f"{QUANTIZE} spoilt --size 8": "cannot read the image spoilt/cut.png",
    f"{QUANTIZE} texts": "holds no images",
}


def test_a_mistake_gets_one_line_and_writes_nothing(run):
    whole, objects = Path("x.npy").read_bytes(), npy_bytes(np.array([Trap()]))
    bad = {
        "empty.npy": b"",
        "cut.npy": whole[:999],
        "header.npy": whole.replace(b"}", b"(", 1),
        "cut.npz": zip_bytes({"data.npy": whole})[:999],
        "pickle.npy": pickle.dumps(Trap()),
        "objects.npy": objects,
        "objects.npz": zip_bytes({"data.npy": objects}),
        "words.npy": npy_bytes(np.array(["a"])),
        "flat.npy": npy_bytes(np.ones((2, 5))),
        "nan.npy": npy_bytes(np.full((1, 3, 8, 8), np.nan)),
        "spoilt/cut.png": Path("photos/0.png").read_bytes()[:999],
        "texts/notes.txt": b"?",
    }
    before = set(write_files(Path(), bad).iterdir())
    for line, message in MISTAKES.items():
        assert run(line, status=1) == ""
        assert re.fullmatch(rf"dnnlfuse: (?!internal).*{re.escape(message)}.*\n", run.err), line
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    "line", ["", "fly", "run", "bench net --threads 0", "bench net --seconds nan", "info -x"]
)
def test_a_wrong_command_line_gets_one_line(run, line):
    run(line, status=2)
    assert re.fullmatch(r"dnnlfuse: .*--help`\n", run.err)


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        (KeyboardInterrupt, 130, "interrupted"),
        (MemoryError, 1, "out of memory"),
        (KeyError, 1, "internal error"),
    ],
)
def test_nothing_ends_in_a_traceback(run, monkeypatch, failure, status, message):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(commands, "load", fail)
    run("bench net", status)
    assert re.fullmatch(f"dnnlfuse: {message}.*\n", run.err)


def in_a_process(line, **streams):
    command, environment = [sys.executable, "-m", "dnnlfuse", *line.split()], {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, env=os.environ | environment, **{"stderr": subprocess.PIPE, **streams})


def test_the_module_runs_and_reads_from_a_pipe(files):
    assert (
        in_a_process("--version", stdout=subprocess.PIPE).stdout
        == f"dnnlfuse {dnnlfuse.__version__}\n".encode()
    )
    in_a_process(
        "run net --input /dev/stdin --output y.npy", input=Path("x.npy").read_bytes()
    ).check_returncode()
    assert_close([np.load("y.npy")], [files])


def test_a_closed_pipe_is_quiet_and_a_full_disk_is_one_line():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe, Path("/dev/full").open("wb") as full:
        closed, failed = in_a_process("info", stdout=pipe), in_a_process("info", stdout=full)
    assert (closed.returncode, closed.stderr) == (141, b"")
    assert (failed.returncode, failed.stderr) == (1, b"dnnlfuse: No space left on device\n")


def test_a_terminal_gets_a_progress_bar(run, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run(f"{QUANTIZE} photos --size 8")
    assert "Reading images" in run.err
    assert "\x1b" not in run.out


@pytest.mark.parametrize("with_labels", [False, True])
def test_every_listed_batch_calibrates(run, with_labels):
    batches = [batch * (1 + index) for index, batch in enumerate(np.split(np.load("x.npy"), [8, 16]))]
    np.save("whole.npy", np.concatenate(batches))
    np.savez("listed.npz", *(part for x in batches for part in [x, np.ones((len(x), 4))][: 1 + with_labels]))
    expected = run("quantize net --calib whole.npy --output a.dnnlfuse --json")
    assert run("quantize net --calib listed.npz --output b.dnnlfuse --json") == expected
    assert ("taking 'arr_2', 'arr_4'" if with_labels else "taking 'arr_1', 'arr_2'") in run.err
    assert ("not using 'arr_1', 'arr_3', 'arr_5'" in run.err) == with_labels


@pytest.mark.parametrize(
    "line",
    [
        "quantize net --calib sets/a.npz --output a.dnnlfuse",
        "quantize net --calib data=sets/a.npz --output a.dnnlfuse",
        "quantize net --calib sets --output a.dnnlfuse",
        "run net --input data=sets/a.npz",
    ],
)
def test_an_array_that_is_not_used_is_named_once(run, line):
    Path("sets").mkdir()
    for name in "ab":
        np.savez(f"sets/{name}.npz", data=np.load("x.npy"), more=np.load("x.npy"))
    run(line)
    assert run.err.count("not using 'more'") == 1
