"""However a file is damaged, loading and running it gives a result or a `dnnlfuse.Error`.

Set DNNLFUSE_MUTATIONS for a longer run.
"""

import json
import os
import random
import struct
from collections import Counter

import pytest

import dnnlfuse
from dnnlfuse.formats import saved
from testkit.files.specimens import params_specimens, saved_body, sealed
from testkit.mxnet.checkpoints import DENSE_LAYOUTS, PARAMS, SYMBOL, tar_bytes, write_files, zip_bytes

pytestmark = pytest.mark.usefixtures("small_container")

MUTATIONS = int(os.environ.get("DNNLFUSE_MUTATIONS", "60"))
NUMBERS = [-(2**63), -3, -1, 0, 1, 2, 3, 7, 65535, 2**31 - 1, 2**31, 2**32, 2**62, 2**63 - 1]
ODDITIES = [None, True, 1.5, 1e308, 10**30, "", "None", "nan", "é\ud800", "()", "(1, 1, 1)", [], [[]], {}]


def with_damaged_bytes(content, rng):
    start = rng.randrange(len(content))
    before, after = content[:start], content[start:]
    number = struct.pack("<q", rng.choice(NUMBERS))[: rng.choice([1, 4, 8])]
    return rng.choice(
        [
            before + bytes([after[0] ^ 1 << rng.randrange(8)]) + after[1:],
            before + number + after[len(number) :],
            before + number + after,
            before + after[rng.randint(1, 16) :],
        ]
    )


def places(tree):
    """The container and the key of everything in a JSON document."""
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(child, dict | list):
            yield from places(child)


def with_damaged_json(text, rng):
    """Still JSON, and mostly of the right types, so that the damage gets past the parser."""
    everything = list(places(document := json.loads(text)))
    owner, key = rng.choice(everything)
    number, other = rng.choice(NUMBERS), rng.choice(NUMBERS)
    namesakes = [tree[name] for tree, name in everything if name == key]
    lookalikes = [str(number), f"({number}, {other})"] if isinstance(owner[key], str) else [number]
    owner[key] = json.loads(json.dumps(rng.choice(rng.choice([namesakes, lookalikes, lookalikes, ODDITIES]))))
    if rng.random() < 0.1:
        del owner[key]
    return json.dumps(document).encode()


def with_damaged_header(body, rng):
    magic, version, size = saved._PREAMBLE.unpack_from(body)
    rest = body[saved._PREAMBLE.size :]
    header = with_damaged_json(rest[:size], rng)
    return saved._PREAMBLE.pack(magic, version, len(header)) + header + rest[size:]


def mutants(content, damage=with_damaged_bytes, count=MUTATIONS):
    return (damage(content, random.Random(seed)) for seed in range(count))


def truncations(content):
    return (content[:size] for size in range(0, len(content), len(content) // MUTATIONS + 1))


@pytest.fixture
def outcomes(checkpoint, tmp_path):
    """Puts each content in the named file, loads and runs it, and counts the ways in which that ends."""
    write_files(tmp_path, checkpoint.files())

    def count(name, contents, backend="ONEDNN"):
        seen = Counter()
        for content in contents:
            (tmp_path / name).write_bytes(content)
            try:
                dnnlfuse.load(tmp_path / name, backend=backend).run(checkpoint.feeds)
                seen["result"] += 1
            except dnnlfuse.Error as error:
                seen["error" if name in str(error) else "error about a node or a feed"] += 1
        return seen

    return count


def test_a_truncated_file_is_refused_by_name(checkpoint, outcomes):
    model = dnnlfuse.load(dnnlfuse.sym.Variable("data") * 2)
    files = [*checkpoint.files().items(), ("m.dnnlfuse", sealed(saved_body(model)))]
    files += [(PARAMS, content) for content in params_specimens(checkpoint).values()]
    files += [("m.tar.gz", tar_bytes(checkpoint.files(), "gz")), ("m.zip", zip_bytes(checkpoint.files()))]
    for name, content in files:
        assert set(outcomes(name, truncations(content))) == {"error"}
        outcomes(name, [content])


def test_a_symbol_file_with_damaged_bytes(checkpoint, outcomes):
    assert {"result", "error"} <= set(outcomes(SYMBOL, mutants(checkpoint.text.encode())))


@pytest.mark.parametrize("backend", ["ONEDNN", "REFERENCE"])
def test_a_symbol_file_with_damaged_fields(checkpoint, outcomes, backend):
    assert len(outcomes(SYMBOL, mutants(checkpoint.text, with_damaged_json, 4 * MUTATIONS), backend)) == 3


@pytest.mark.parametrize("layout", [*DENSE_LAYOUTS, "npz", "sparse", "sparse npz"])
def test_a_damaged_parameter_file(checkpoint, outcomes, layout):
    assert outcomes(PARAMS, mutants(params_specimens(checkpoint)[layout]))["error"]


@pytest.mark.parametrize("pack", [tar_bytes, zip_bytes, lambda files: tar_bytes(files, "xz")])
def test_a_damaged_archive(checkpoint, outcomes, pack):
    assert outcomes("archive", mutants(pack(checkpoint.files())))["error"]


@pytest.mark.parametrize("damage", [with_damaged_bytes, with_damaged_header])
@pytest.mark.parametrize("kind", ["float", "int8"])
def test_a_damaged_saved_file_with_a_valid_checksum(checkpoint, outcomes, tmp_path, kind, damage):
    model = dnnlfuse.load(tmp_path / SYMBOL)
    if kind == "int8":
        model = dnnlfuse.quantize_net(model, calib_data=checkpoint.feeds)
    seen = outcomes("m.dnnlfuse", map(sealed, mutants(saved_body(model), damage, 2 * MUTATIONS)))
    assert {"result", "error"} <= set(seen)
