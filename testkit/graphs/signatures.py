"""The shapes that a random graph takes, and seeded calls at the sizes where plans go wrong."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

Shape = tuple[int, ...]
ShapeRule = Callable[[Shape, random.Random], Shape]
"""An input's shape, given the graph's free sizes."""

TILE_EDGES = (
    *(2, 3, 4, 5, 6, 7, 8, 9),
    *(tile + step for tile in (12, 16, 24, 32, 48, 64, 96, 128, 132, 256) for step in (-1, 0, 1)),
)
_SHARE_OF_ZEROS = 0.03


@dataclass
class Signature:
    sizes: Shape  # The free sizes of the feeds that the graph was built on.
    most_positions: int  # A bound on their product, which keeps a call cheap.
    channel_counts: Shape
    rules: dict[str, ShapeRule] = field(default_factory=dict)

    def calls(self, feeds: Mapping[str, np.ndarray], seed: int) -> list[dict[str, np.ndarray]]:
        """`feeds` and four to six more calls, in a random order. One shape comes twice, with new values."""
        rng, values = random.Random(f"calls {seed}"), np.random.default_rng([seed, 1])
        drawn = [self._shapes(rng) for _ in range(rng.randint(3, 5))]
        drawn.append(rng.choice([{name: feed.shape for name, feed in feeds.items()}, *drawn]))
        # Values come from the first feeds, so they keep their type, their sign and their calibrated range.
        calls = [{name: values.choice(feeds[name].ravel(), each[name]) for name in feeds} for each in drawn]
        return rng.sample([dict(feeds), *calls], len(calls) + 1)

    def _shapes(self, rng: random.Random) -> dict[str, Shape]:
        sizes, rank, room = list(self.sizes), len(self.sizes), self.most_positions
        changing = rng.sample(range(rank), rng.choice([1, rank, rank, rng.randint(1, rank)]))
        for axis in set(range(rank)).difference(changing):
            room //= sizes[axis]
        for done, axis in enumerate(changing):
            fair_share = round(2 * room ** (1 / (len(changing) - done)))
            limit = max(1, min(room, rng.choice([room, fair_share, fair_share])))
            sizes[axis] = self._size(rng, limit, others=sizes[:axis] + sizes[axis + 1 :])
            room //= sizes[axis] or 1
        return {name: rule(tuple(sizes), rng) for name, rule in self.rules.items()}

    def _size(self, rng: random.Random, limit: int, others: list[int]) -> int:
        if rng.random() < _SHARE_OF_ZEROS:
            return 0
        pool = rng.choice([[1], others, self.channel_counts, range(1, 300), *[TILE_EDGES] * 5])
        return rng.choice([size for size in pool if size <= limit] or [rng.randint(1, limit)])


def channels_first(channels: int) -> ShapeRule:
    """The free sizes are the batch and the sides."""
    return lambda sizes, _: (sizes[0], channels, *sizes[1:])


def sometimes_broadcast(rule: ShapeRule) -> ShapeRule:
    """In about half of the calls, some axes have size 1."""

    def shape(sizes: Shape, rng: random.Random) -> Shape:
        share = rng.choice([0, 0.5])
        return tuple(1 if rng.random() < share else size for size in rule(sizes, rng))

    return shape
