"""One program's job, through its own interface: `python -m benchmarks.programs.jobs NAME FOLDER`.

Nothing here knows of dnnlfuse. The results, the times and the engine's name are pickled to standard output.
"""

import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Job = Callable[[Any], Any]


def rapidocr(folder: Path) -> Job:
    from rapidocr_onnxruntime import RapidOCR

    reader = RapidOCR()
    return lambda page: [(np.float32(box), text, score) for box, text, score in reader(page)[0] or []]


def whisper_vad(folder: Path) -> Job:
    from faster_whisper.vad import get_speech_timestamps

    return lambda file: [(part["start"], part["end"]) for part in get_speech_timestamps(np.load(file))]


def magika(folder: Path) -> Job:
    from magika import Magika

    detector = Magika()

    def identify(file: Path) -> tuple[str, float]:
        result = detector.identify_path(file)
        return str(result.output.label), result.score

    return identify


def piper(folder: Path) -> Job:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "voice.onnx")
    noiseless = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # The engines draw different numbers.
    return lambda file: [chunk.audio_float_array for chunk in voice.synthesize(file.read_text(), noiseless)]


JOBS = {job.__name__: job for job in (rapidocr, whisper_vad, magika, piper)}


def main(name: str, folder: Path) -> None:
    job = JOBS[name](folder)
    first, *rest = sorted((folder / "inputs").iterdir())
    results, answered = [job(first)], time.monotonic()
    results += map(job, rest)
    ended = time.monotonic()
    pickle.dump((results, answered, ended, sys.modules["onnxruntime"].__name__), sys.stdout.buffer)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
