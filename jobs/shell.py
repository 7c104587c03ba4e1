"""What every command shares: its exit status and its progress bar."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from stylefnm_core.errors import Terminated, UserError

SECONDS_BETWEEN_LINES = 15


def run(command: Callable[[], None]) -> None:
    try:
        command()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt as stop:
        print("Stopped. The same command continues from here.", file=sys.stderr)
        sys.exit(143 if isinstance(stop, Terminated) else 130)


def lasting_folder() -> Path:
    """Where relative outputs go: here, unless this is Ray's passing copy of a --working-dir."""
    here = Path.cwd()
    return Path.home() / "stylefnm" if "working_dir_files" in here.parts else here


def lasting(address: str) -> str:
    return address if "://" in address else str(lasting_folder() / Path(address).expanduser())


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@contextlib.contextmanager
def stages() -> Iterator[Callable[..., None]]:
    """Gives `show(stage, done, total, note="")`, with one bar after another."""
    with contextlib.ExitStack() as stack:
        bars: dict[str, Callable[..., None]] = {}

        def show(stage: str, done: int, total: int, note: str = "") -> None:
            if stage not in bars:
                stack.close()
                bars[stage] = stack.enter_context(progress_bar(stage))
            bars[stage](done, total, note)

        yield show


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[..., None]]:
    """Gives `show(done, total, note="")`. A log, such as a Ray job's, gets a line now and then."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    console = Console(stderr=True)
    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        speed_estimate_period=60,
    )
    last_line = -float("inf")

    def show(done: int, total: int, note: str = "") -> None:
        nonlocal last_line
        if not bar.tasks:
            bar.add_task(label, total=total, completed=done, note=note)
            if console.is_terminal:
                bar.start()
        task = bar.tasks[0]
        bar.update(task.id, completed=done, total=total, note=note)
        due = done == total or time.monotonic() > last_line + SECONDS_BETWEEN_LINES
        if due and not console.is_terminal:
            last_line = time.monotonic()
            left = int(task.time_remaining or 0)
            clock = f", {left // 3600}:{left // 60 % 60:02d}:{left % 60:02d} left" if left else ""
            print(f"{label} {done}/{total}{clock}  {note}".rstrip(), file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
