"""Each shard is read by one actor, which deals its faces out to all workers' loaders.

Every worker draws from the same few shards. Each reading them itself would multiply the store's
traffic by the number of workers.
"""

import math
from collections.abc import Sequence
from typing import Any

import ray

from cluster.connection import on_this_node
from stylefnm_core.data.batches import Face, Feed, Shelf, Wanted

WORKERS_A_SHELF = 2


def new_shelf(feed: Feed, steps_apart: int) -> Any:
    """One on this node, with room for loaders that are up to so many steps apart."""
    config = feed.config
    shards_a_step = max(
        config.draws.get(role, 0) * sum(map(bool, map(len, s.rows))) / sum(map(len, s.rows))
        for role, sources in feed.sources.items()
        for s in sources
    )
    spare = math.ceil(steps_apart * shards_a_step / math.ceil(config.workers / WORKERS_A_SHELF))
    here = ray.remote(num_cpus=0, label_selector=on_this_node(), scheduling_strategy="DEFAULT")
    return here(Shelf).remote(feed, spare)


def take_from(shelves: Sequence[Any], wanted: Wanted) -> list[Face]:
    owners = [draw.shard % len(shelves) for _, draw in wanted]
    asked = {
        owner: shelves[owner].take.remote(
            [each for each, its in zip(wanted, owners, strict=True) if its == owner]
        )
        for owner in set(owners)
    }
    answers = {owner: iter(ray.get(answer)) for owner, answer in asked.items()}
    return [next(answers[owner]) for owner in owners]
