"""Seeded inputs of many sizes for each program. Each function fills `folder/inputs`."""

import codecs
import contextlib
import io
import os
import random
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from testkit.checks import SHARED

_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_RATE = 16_000


def _sentences() -> list[str]:
    """The Zen of Python, which every machine has."""
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    return codecs.decode(this.s, "rot13").splitlines()[2:]


def rapidocr(folder: Path) -> None:
    """40 pages of drawn text."""
    rng = random.Random(0)
    for number in range(40):
        lines, height = rng.sample(_sentences(), rng.randint(3, 12)), rng.randint(18, 30)
        page = Image.new("RGB", (rng.randint(640, 1100), 2 * height * (len(lines) + 2)), "white")
        font, text = ImageFont.load_default(height), "\n".join(lines)
        ImageDraw.Draw(page).multiline_text((height, height), text, "black", font, spacing=height)
        page.save(folder / "inputs" / f"{number:02}.png")


def whisper_vad(folder: Path) -> None:
    """100 recordings of up to 12 minutes, in which speech and near silence take turns."""
    rng, speech = np.random.default_rng(0), np.load(SHARED / "deployed" / "speech.npy") / 2**15
    for number in range(100):
        parts = []
        for _ in range(rng.integers(1, 40)):
            parts += [
                speech[: rng.integers(_RATE, len(speech))],
                rng.normal(0, 1e-3, rng.integers(5 * _RATE)),
            ]
        np.save(folder / "inputs" / f"{number:02}.npy", np.concatenate(parts).astype(np.float32))


def magika(folder: Path) -> None:
    """2,000 files of Python's standard library."""
    files = sorted(
        path for path in Path(os.__file__).parent.rglob("*.*") if "site-packages" not in path.parts
    )
    for number, file in enumerate(random.Random(0).choices(list(filter(Path.is_file, files)), k=2000)):
        shutil.copyfile(file, folder / "inputs" / f"{number:04}")


def piper(folder: Path) -> None:
    """40 texts of one to three sentences."""
    from huggingface_hub import hf_hub_download

    for suffix in ("", ".json"):
        shutil.copyfile(hf_hub_download(_VOICE[0], _VOICE[1] + suffix), folder / f"voice.onnx{suffix}")
    rng = random.Random(0)
    for number in range(40):
        text = " ".join(rng.sample(_sentences(), rng.randint(1, 3)))
        (folder / "inputs" / f"{number:02}.txt").write_text(text)
