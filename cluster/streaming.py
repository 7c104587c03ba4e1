"""Ray Data loads a worker's batches ahead of it, in order, in a process beside it."""

import functools
import pickle
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import ray
from ray.data._internal.execution.execution_callback import ExecutionCallback

from cluster.connection import on_this_node, quiet_ray_data
from cluster.shelves import take_from
from stylefnm_core.data.batches import Feed, Loader, Share
from stylefnm_core.errors import UserError

STEPS_A_BLOCK = 32
BYTES_AHEAD = 128 << 20


class Rest(ExecutionCallback):
    """Once it is far enough ahead, Ray Data's scheduler would spin, and hold the worker's GIL."""

    def on_execution_step(self, executor: Any) -> None:
        time.sleep(0.1)


class BlockLoader:
    def __init__(self, feed: Feed, rank: int, stop: int, shelves: Sequence[Any]) -> None:
        take = functools.partial(take_from, shelves) if shelves else None
        self.loader, self.stop = Loader(feed, rank, take), stop
        self.failure: Share | None = None

    def __call__(self, block: Share) -> Share:
        """One row for each step of the block."""
        (first,) = block["item"].tolist()
        try:
            return self.failure or self.loader.block(
                range(first, min(first + STEPS_A_BLOCK, self.stop))
            )
        except UserError as error:  # carried as a value, or Ray would wrap it in a traceback
            error = getattr(error, "cause", error)  # as it has, if it is a shelf's
            self.failure = {"failure": np.frombuffer(pickle.dumps(error), np.uint8)}
            return self.failure


def stream(feed: Feed, rank: int, steps: range, shelves: Sequence[Any] = ()) -> Iterator[Share]:
    if not steps:
        return
    quiet_ray_data()
    context = ray.data.DataContext.get_current()
    context.custom_execution_callback_classes = [Rest]
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=BYTES_AHEAD
    )
    firsts = list(steps[::STEPS_A_BLOCK])
    blocks = ray.data.from_items(firsts, override_num_blocks=len(firsts)).map_batches(
        BlockLoader,
        fn_constructor_args=(feed, rank, steps.stop, shelves),
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=1),
        num_cpus=0,  # the workers may hold every CPU
        label_selector=on_this_node(),
    )
    for block in blocks.iter_batches(batch_size=None):
        if "failure" in block:
            raise pickle.loads(block["failure"].tobytes())
        for arrays in zip(*block.values(), strict=True):
            yield dict(zip(block, arrays, strict=True))
