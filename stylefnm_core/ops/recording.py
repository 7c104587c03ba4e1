"""CUDA graphs. Most of these networks' kernels end sooner than Python can launch the next."""

import functools
import gc
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from stylefnm_core.errors import UserError

Action = Callable[[], object]
Later = Callable[[Action], object]  # takes what must run in Python each time, in its turn

_one_at_a_time = threading.Lock()
_branches: list[torch.cuda.Stream] = []  # forked since the present graph began


def at_once(action: Action) -> object:
    """The `Later` of work that is not being recorded."""
    return action()


class Recording[Result]:
    """What `work` launches, as one graph up to each `later(action)` and one after the last.

    Recording runs nothing. A replay reads the same tensors, and overwrites those in `result`.
    Recordings may share a memory `pool` if each one's result is used before another is replayed.
    """

    def __init__(self, work: Callable[[Later], Result], device: torch.device, pool: Any) -> None:
        self._actions: list[Action] = []
        self._pool = pool
        with _one_at_a_time, torch.cuda.stream(_stream(device, 0)):
            gc.collect()  # an old graph that is destroyed during a capture would spoil it
            # cuBLAS keeps one workspace for a stream, which must lie in this pool and no other.
            torch._C._cuda_clearCublasWorkspaces()
            torch.cuda.empty_cache()  # a pool cannot draw on it
            self._begin()
            try:
                self.result = work(self._later)
            finally:
                self._end()
                torch._C._cuda_clearCublasWorkspaces()

    def replay(self) -> Result:
        for action in self._actions:
            action()
        return self.result

    def _begin(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        self._graph.capture_begin(self._pool, capture_error_mode="thread_local")
        torch.zeros((), device="cuda")  # torch warns of an empty graph

    def _end(self) -> None:
        try:
            while _branches:  # backward passes return to them, and a graph must have one end
                torch.cuda.current_stream().wait_stream(_branches.pop())
            self._graph.capture_end()
        except RuntimeError as error:  # torch does not recover from a capture that CUDA refused
            raise UserError(
                f"A CUDA graph could not be recorded: {error}\n"
                "Train with --launch eager, or run the model on the device cpu."
            ) from error
        self._actions.append(self._graph.replay)

    def _later(self, action: Action) -> None:
        self._end()
        self._actions.append(action)
        self._begin()


def record[Result](
    work: Callable[[Later], Result], device: torch.device, pool: Any
) -> Recording[Result] | None:
    """Record work that has run once. None, with a warning, if it needs the host or more memory."""
    try:
        return Recording(work, device, pool)
    except RuntimeError as error:
        warnings.warn(
            f"CUDA graphs could not be recorded, so kernels are launched one by one: {error}",
            RuntimeWarning,
            stacklevel=1,
        )
        return None


def side_by_side(
    networks: Sequence[Callable[[Tensor], Tensor]], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Each network's result for its input. A recording runs them, and their backward, together."""
    if not (inputs[0].is_cuda and torch.cuda.is_current_stream_capturing()):
        return [network(x) for network, x in zip(networks, inputs, strict=True)]
    trunk, first, results = torch.cuda.current_stream(), len(_branches), []
    streams = [_stream(trunk.device, 1 + first + n) for n in range(len(inputs))]
    for stream in streams:
        stream.wait_stream(trunk)
    _branches.extend(streams)
    for stream, network, x in zip(streams, networks, inputs, strict=True):
        with torch.cuda.stream(stream):
            results.append(network(x))
        # Or one stream might reuse this memory while the other still reads it.
        x.record_stream(stream)
        results[-1].record_stream(trunk)
    for stream in streams:
        trunk.wait_stream(stream)
    return results


@functools.cache
def _stream(device: torch.device, number: int) -> torch.cuda.Stream:
    """The same ones each time, because freed memory is reused only on its own stream."""
    return torch.cuda.Stream(device)
