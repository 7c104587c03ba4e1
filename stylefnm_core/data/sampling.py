"""The endless stream of training rows. Each draw follows from the seed and its position alone."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WINDOW = 8  # shards whose rows are shuffled together, so that storage is read in sequence
ROUND = 1000  # draws in which every source gets exactly its share


class Draw(NamedTuple):
    source: int
    shard: int
    item: int  # among the shard's training rows
    mirrored: int


class Stream:
    def __init__(
        self, sizes: Sequence[Sequence[int]], weights: Sequence[float], seed: Sequence[int]
    ) -> None:
        """`sizes[source][shard]` counts rows. A source's epochs each visit every row once."""
        self.sizes = [np.array(counts) for counts in sizes]
        self.totals = [sum(counts) for counts in sizes]
        self.shares = [max(1, round(ROUND * weight / sum(weights))) for weight in weights]
        self.seed = seed
        self.round = functools.lru_cache(2)(self._round)
        self.epoch = functools.lru_cache(2 * len(sizes))(self._epoch)
        self.window = functools.lru_cache(2 * len(sizes))(self._window)

    def __getitem__(self, position: int) -> Draw:
        number, slot = divmod(position, sum(self.shares))
        source, earlier = self.round(number)[slot]
        epoch, index = divmod(number * self.shares[source] + earlier, self.totals[source])
        starts = self.epoch(source, epoch)[1]
        window = int(np.searchsorted(starts, index, side="right")) - 1
        return Draw(source, *self.window(source, epoch, window)[index - starts[window]].tolist())

    def _random(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, *key])

    def _round(self, number: int) -> list[tuple[int, int]]:
        """For each slot, its source and how many earlier slots that source has."""
        sources = np.repeat(range(len(self.shares)), self.shares)
        counters = [itertools.count() for _ in self.shares]
        return [
            (s, next(counters[s])) for s in self._random(0, number).permutation(sources).tolist()
        ]

    def _epoch(self, source: int, epoch: int) -> tuple[NDArray, NDArray]:
        """The order of shards, and the index at which each window of them starts."""
        order = self._random(1, source, epoch).permutation(np.flatnonzero(self.sizes[source]))
        sizes = self.sizes[source][order]
        return order, (np.cumsum(sizes) - sizes)[::WINDOW]

    def _window(self, source: int, epoch: int, window: int) -> NDArray:
        shards = self.epoch(source, epoch)[0][window * WINDOW :][:WINDOW]
        rows = np.array([(s, item) for s in shards for item in range(self.sizes[source][s])])
        random = self._random(2, source, epoch, window)
        return np.column_stack([random.permutation(rows), random.integers(2, size=len(rows))])
