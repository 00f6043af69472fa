import re
import shlex
from unittest import mock

import numpy as np
import pytest

import dnnlfuse
from dnnlfuse import cli, sym
from dnnlfuse.graph.operators.custom import REGISTERED
from testkit.doc_tables import DOCS, regenerated
from testkit.mxnet.checkpoints import params_bytes, tar_bytes, write_files
from testkit.onnx.nets import OnnxNet

README = DOCS.parent / "README.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert page.read_text() == regenerated(page.read_text()), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in README.read_text()]


@pytest.fixture
def given(net, tmp_path, monkeypatch):
    """The files and the names that the examples take for granted."""
    monkeypatch.chdir(tmp_path)
    features = sym.relu(net.conv(net.input(4, 3, 224, 224), 3, 8, stride=(8, 8)))
    symbol = net.fc(sym.Pooling(features, kernel=(1, 1), global_pool=True), 8, 5, name="fc1")
    files = {"resnet-symbol.json": symbol.tojson().encode(), "resnet-0012.params": params_bytes(net.params)}
    write_files(tmp_path, {**files, "model.tar.gz": tar_bytes(files)})
    model, images = dnnlfuse.load("resnet"), net.feeds["data"]
    np.save("images.npy", images)
    model.save("encoder.onnx")
    other = OnnxNet()
    proto = other.proto(other("Relu", other.input(4, 3, 224, 224)))
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "input"
    write_files(tmp_path, {"model.onnx": proto.SerializeToString()})
    names = {"dnnlfuse": dnnlfuse, "model": model, "int8": dnnlfuse.quantize_net(model, calib_data=images)}
    arrays = dict.fromkeys(("images", "batch", "x"), images)
    return {**names, **arrays, "batches": [images], "labels": model(images).argmax(axis=1)}


@pytest.mark.parametrize(
    ("page", "outcome"),
    [
        ("../README.md", "dnnlfuse.load('resnet-int8.dnnlfuse')(images).shape == logits.shape == (4, 5)"),
        ("loading.md", "scores.shape == (4, 5)"),
        ("quantization.md", "wrong_share(small) <= 0.25"),
        ("onnx.md", "(outputs[0] == batch.clip(0)).all()"),
        ("onnxruntime.md", "(outputs[0] == batch.clip(0)).all()"),
        ("export.md", "dnnlfuse.load('resnet-int8.onnx')(images).shape == (4, 5)"),
        ("page.md", "'fc1' in open('int8.html').read()"),
        ("custom-operators.md", "scaled_softsign(np.ones(1), gain='4') == 2"),
    ],
)
def test_python_examples_run(given, page, outcome):
    """Those of the pages on commands, MXNet and Ray run in the tests of those."""
    with mock.patch.dict(REGISTERED):
        for block in blocks(DOCS / page, "python"):
            exec(block, given)
    assert eval(outcome, given)


def test_the_readmes_commands_run(given, tmp_path):
    for line in blocks(README, "console")[0].splitlines():
        assert not cli.main(shlex.split(line)[2:])
    assert "fc1" in (tmp_path / "plan.html").read_text()
