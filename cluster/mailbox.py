"""The actor through which workers and their driver talk. It imports nothing heavy."""

import asyncio
import contextlib
import pickle
from collections.abc import Callable
from typing import Any

import ray

from cluster.connection import on_this_node


class _Box:
    def __init__(self) -> None:
        self.letters: list[bytes] = []
        self.filled, self.stopping = asyncio.Event(), asyncio.Event()

    async def post(self, letter: bytes) -> None:
        self.letters.append(letter)
        self.filled.set()

    async def collect(self, seconds: float) -> list[bytes]:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.filled.wait(), seconds)
        self.filled.clear()
        letters, self.letters = self.letters, []
        return letters

    async def stop(self) -> None:
        self.stopping.set()

    async def stopped(self) -> None:
        await self.stopping.wait()


class Mailbox:
    def __init__(self) -> None:
        place = {"num_cpus": 0, "label_selector": on_this_node(), "scheduling_strategy": "DEFAULT"}
        self.actor: Any = ray.remote(_Box).options(**place).remote()

    def post(self, letter: object) -> None:
        """Pickled here, or the actor would import whatever the letter's class needs."""
        ray.get(self.actor.post.remote(ray.cloudpickle.dumps(letter)))

    def collect(self, seconds: float) -> list[Any]:
        return [*map(pickle.loads, ray.get(self.actor.collect.remote(seconds)))]

    def ask_to_stop(self) -> None:
        ray.get(self.actor.stop.remote())

    def stop_watcher(self) -> Callable[[], bool]:
        """Tells whether `ask_to_stop` has been called, without a round trip each time."""
        stopped = self.actor.stopped.remote()
        return lambda: bool(ray.wait([stopped], timeout=0)[0])
