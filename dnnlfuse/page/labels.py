"""Shortening names so that they can still be told apart."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from itertools import pairwise

from dnnlfuse.reports.table import printable

_WORD = re.compile(r"[^/_:; ]+")
_LONGEST_WORD, _SHORTEST_END = 12, 3


def columns_of(text: str) -> int:
    """In a monospaced font."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def labels_of(names: Iterable[str], columns: int) -> dict[str, str]:
    """A long name keeps its end. Where ends are alike, it keeps the words that differ too, if they fit."""
    texts = {name: printable(name) for name in names}
    kept: dict[str, set[int]] = {text: set() for text in texts.values()}
    labels = {text: _label(text, places, columns) for text, places in kept.items()}
    # A word takes its room from the end, which may make other labels alike.
    has_changed = True
    while has_changed:
        has_changed = False
        for group in _alike(labels):
            shared = _shared_end(group)
            for text in group:
                more = kept[text].union(_word_at(text, len(text) - shared - 1))
                if more != kept[text] and columns_of(_only(text, more)) + _SHORTEST_END <= columns:
                    kept[text], labels[text], has_changed = more, _label(text, more, columns), True
    return {name: labels[text] for name, text in texts.items()}


def _alike(labels: dict[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for text, label in labels.items():
        groups[label].append(text)
    return [group for group in groups.values() if len(group) > 1]


def _shared_end(texts: Sequence[str]) -> int:
    backwards = enumerate(zip(*map(reversed, texts), strict=False))
    return next((count for count, letters in backwards if len(set(letters)) > 1), min(map(len, texts)))


def _word_at(text: str, place: int) -> range:
    """The places of the last word that starts no later, or of the part of a long one that holds the place."""
    words = [word for word in _WORD.finditer(text) if word.start() <= place]
    if not words:
        return range(0)
    start = max(words[-1].start(), place + 1 - _LONGEST_WORD)
    return range(start, min(max(words[-1].end(), place + 1), start + _LONGEST_WORD))


def _label(text: str, kept: Set[int], columns: int) -> str:
    if columns_of(text) <= columns:
        return text
    room, start = columns - columns_of(_only(text, kept)), len(text)
    while (room := room - columns_of(text[start - 1])) >= 0:
        start -= 1
    # The end of 11 would pass for 1.
    while text[start - 1 : start + 1].isdigit() and start < len(text) - _SHORTEST_END:
        start += 1
    return _only(text, {*kept, *range(start, len(text))})


def _only(text: str, places: Set[int]) -> str:
    """The letters at these places, with an ellipsis for each gap."""
    steps = pairwise([-1, *sorted(places), len(text)])
    return "".join("…" * (place > last + 1) + text[place : place + 1] for last, place in steps)
