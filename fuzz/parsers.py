"""Fuzz the file parsers with atheris: `python -m fuzz.parsers CORPUS_FOLDER -max_total_time=180`.

Anything but a result or a `dnnlfuse.Error` is a finding. Options go to libFuzzer. An input's first byte
chooses the parser, and the rest is the file.
"""

import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import atheris

with atheris.instrument_imports(include=["dnnlfuse"]):
    import dnnlfuse
    from dnnlfuse.formats.archives import unpack
    from dnnlfuse.formats.mxnet.params_file import parse_params
    from dnnlfuse.formats.mxnet.symbol_file import parse_symbol
    from dnnlfuse.formats.mxnet.translate import translate
    from dnnlfuse.formats.saved import deserialize

from testkit.files.specimens import params_specimens, saved_body, sealed
from testkit.mxnet.checkpoints import npy_bytes, sample_checkpoint, tar_bytes, write_files, zip_bytes

_SAMPLE = sample_checkpoint()
_MODEL = dnnlfuse.load(SimpleNamespace(tojson=lambda: _SAMPLE.text), _SAMPLE.params)
_MEMBERS = {"model/a.json": b"{}"}

# Each parser, with the files that it starts from. Checksums are put right, or no change would get past them.
_TARGETS = [
    (lambda data: translate(parse_symbol(data, "file"), _SAMPLE.params), [_SAMPLE.text.encode()]),
    (lambda data: parse_params(data, "file"), params_specimens(_SAMPLE).values()),
    (lambda data: parse_params(zip_bytes({"w.npy": data}), "file"), [npy_bytes(_SAMPLE.params["fc_bias"])]),
    (lambda data: deserialize(sealed(data), "file"), [saved_body(_MODEL)]),
    (
        lambda data: unpack(data, "file"),
        [zip_bytes(_MEMBERS), tar_bytes(_MEMBERS), tar_bytes(_MEMBERS, "gz")],
    ),
]


def _parse(data: bytes) -> None:
    if data:
        parser, _ = _TARGETS[data[0] % len(_TARGETS)]
        with suppress(dnnlfuse.Error):
            parser(data[1:])


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    seeds = [bytes([index]) + file for index, (_, files) in enumerate(_TARGETS) for file in files]
    write_files(Path(sys.argv[1]), {f"seed{index}": seed for index, seed in enumerate(seeds)})
    atheris.Setup(sys.argv, _parse)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
