"""Ray Data loads a worker's batches ahead of it, in order, in a process beside it."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray
from ray.data._internal.execution.execution_callback import ExecutionCallback

from cluster.connection import on_this_node, quiet_ray_data
from stylefnm_core.data.batches import Feed, Loader, Share

STEPS_A_BLOCK = 32
BYTES_AHEAD = 128 << 20


class Rest(ExecutionCallback):
    """Once it is far enough ahead, Ray Data's scheduler would spin, and hold the worker's GIL."""

    def on_execution_step(self, executor: Any) -> None:
        time.sleep(0.1)


class BlockLoader:
    def __init__(self, feed: Feed, rank: int, stop: int) -> None:
        self.load, self.stop = Loader(feed, rank), stop

    def __call__(self, block: Share) -> Share:
        """One row for each step of the block."""
        (first,) = block["item"].tolist()
        shares = [self.load(step) for step in range(first, min(first + STEPS_A_BLOCK, self.stop))]
        return {name: np.stack([share[name] for share in shares]) for name in shares[0]}


def stream(feed: Feed, rank: int, steps: range) -> Iterator[Share]:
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
        fn_constructor_args=(feed, rank, steps.stop),
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=1),
        num_cpus=0,  # the workers may hold every CPU
        label_selector=on_this_node(),
    )
    for block in blocks.iter_batches(batch_size=None):
        for arrays in zip(*block.values(), strict=True):
            yield dict(zip(block, arrays, strict=True))
