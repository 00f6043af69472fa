"""Sequences of calls. Feeds are made one call at a time, so that they add little to a process's memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from benchmarks.workload import Feeds

Answer = list[np.ndarray]
Run = Callable[[Feeds], Answer]

_WORD_IDS = (1000, 30000)  # Ordinary words in every vocabulary here.


class Traffic(Protocol):
    def play(self, run: Run) -> Iterator[Answer]:
        """Make one call at each step, and yield what is worth keeping of its answer."""


@dataclass(frozen=True)
class Sentences:
    lengths: Sequence[int]
    has_token_types: bool

    def feeds(self) -> Iterator[Feeds]:
        rng = np.random.default_rng(0)
        for length in self.lengths:
            ids = rng.integers(*_WORD_IDS, (1, length))
            types = {"token_type_ids": np.zeros_like(ids)} if self.has_token_types else {}
            yield {"input_ids": ids, "attention_mask": np.ones_like(ids), **types}

    def play(self, run: Run) -> Iterator[Answer]:
        return map(run, self.feeds())


@dataclass(frozen=True)
class Pictures:
    """Crops of one picture, which is as large as any of them."""

    sizes: Sequence[tuple[int, int]]
    input_name: str
    picture: np.ndarray

    def feeds(self) -> Iterator[Feeds]:
        rng = np.random.default_rng(0)
        for height, width in self.sizes:
            top, left = rng.integers(np.subtract(self.picture.shape[2:], (height, width)), endpoint=True)
            crop = self.picture[..., top : top + height, left : left + width]
            yield {self.input_name: np.ascontiguousarray(crop)}

    def play(self, run: Run) -> Iterator[Answer]:
        return map(run, self.feeds())


@dataclass(frozen=True)
class Generation:
    """Greedy decoding: a call for a seeded prompt, then one for each token, with the cache fed back."""

    prompt_length: int
    tokens: int
    empty_cache: Mapping[str, np.ndarray]  # In the order of the outputs that follow the logits.

    def play(self, run: Run) -> Iterator[Answer]:
        ids = np.random.default_rng(self.prompt_length).integers(*_WORD_IDS, (1, self.prompt_length))
        cache = self.empty_cache
        for total in range(self.prompt_length, self.prompt_length + self.tokens + 1):
            positions = np.arange(total - ids.size, total)[None]
            mask = np.ones((1, total), np.int64)
            logits, *present = run(
                {"input_ids": ids, "attention_mask": mask, "position_ids": positions, **cache}
            )
            ids, cache = logits[:, -1:].argmax(-1), dict(zip(cache, present, strict=True))
            yield [ids, logits[0, -1]]


@dataclass(frozen=True)
class Utterances:
    """Stretches of one sentence's phonemes, for a Piper voice. Only the sound's length is kept."""

    stretches: Sequence[range]
    phonemes: np.ndarray

    def play(self, run: Run) -> Iterator[Answer]:
        noiseless = np.array([0, 1, 0], np.float32)
        for stretch in self.stretches:
            ids = self.phonemes.take(stretch, mode="wrap")[None]
            sound = run({"input": ids, "input_lengths": np.array([ids.size]), "scales": noiseless})[0]
            yield [np.array(sound.size)]
