"""Variants take turns, so that whatever else slows the machine slows them alike."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from stylefnm_core.config import Config, presets

Run = Callable[[], object]
Mix = list[tuple[Run, float]]  # kinds of call, and the share of all calls that each has
Row = dict[str, Any]

WARM_UP_SECONDS, SHORTEST_TURN = 0.3, 0.02


@dataclass(frozen=True)
class Setting:
    preset: str
    device: torch.device
    asked_batches: Sequence[int] | None
    folder: str  # for files that a benchmark makes

    @property
    def config(self) -> Config:
        return presets.preset(self.preset)

    def batches(self, *, cpu: Sequence[int], gpu: Sequence[int]) -> Sequence[int]:
        return self.asked_batches or (cpu if self.device.type == "cpu" else gpu)


@dataclass(frozen=True)
class Case:
    name: str
    batch: int
    variants: Mapping[str, Callable[[], Run | Mix]]  # each builds what is timed
    rounds: int = 9
    moved_bytes: int = 0  # the least that must be read and written, where that is the limit


def measure(case: Case, device: torch.device, rounds: int | None = None) -> list[Row]:
    """Peak memory is what building a variant and warming it up adds, its weights included."""
    timers, peaks = {}, {}
    for variant, build in case.variants.items():
        before, built = _reset_peak(device), build()
        timers[variant] = _warmed([(built, 1.0)] if callable(built) else built, device)
        peaks[variant] = max(0, _peak(device) - before)  # Linux counts pages only roughly
    turns = [
        {variant: timer() for variant, timer in timers.items()}
        for _ in range(rounds or case.rounds)
    ]
    rows = []
    for variant in timers:
        seconds = statistics.median(turn[variant] for turn in turns)
        row = {"name": case.name, "variant": variant, "batch": case.batch}
        row |= {"ms": round(1000 * seconds, 4), "peak_mb": round(peaks[variant] / 2**20, 1)}
        if case.moved_bytes:
            row["gb_per_s"] = round(case.moved_bytes / seconds / 1e9, 1)
        rows.append(row)
    return rows


def describe(rows: Sequence[Row]) -> str:
    lines, slowest = [], rows[-1]["ms"]
    for row in rows:
        rate = f"{row['gb_per_s']:,.1f} GB/s" if "gb_per_s" in row else ""
        rate = rate or f"{1000 * row['batch'] / row['ms']:,.1f} a second"
        lines.append(
            f"{row['name']:26}{row['variant']:9}batch {row['batch']:<5}{row['ms']:>11,.2f} ms"
            f"{rate:>19}{row['peak_mb']:>8,.0f} MB{slowest / row['ms']:>8.2f}x"
        )
    return "\n".join(lines)


def _warmed(mix: Mix, device: torch.device) -> Callable[[], float]:
    """What takes one turn, and gives its seconds for each call."""
    for run, _ in mix:  # each has memory to fault in, or a CUDA graph to record
        run()
    first = mix[0][0]
    once = warmed = _seconds(first, 1, device)
    while warmed < WARM_UP_SECONDS:
        warmed += (once := _seconds(first, 1, device))
    calls = max(1, int(SHORTEST_TURN / once))
    return lambda: sum(share * _seconds(run, calls, device) for run, share in mix)


def _seconds(run: Run, calls: int, device: torch.device) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    wait()
    return (time.perf_counter() - start) / calls


def _reset_peak(device: torch.device) -> int:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    else:
        ctypes.CDLL(None).malloc_trim(0)  # or a variant could live in what the last one freed
        Path("/proc/self/clear_refs").write_text("5")  # Linux's way to reset VmHWM
    return _peak(device)


def _peak(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
