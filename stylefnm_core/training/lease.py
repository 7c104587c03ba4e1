"""One driver to a folder. S3 has no locks, so each driver keeps rewriting a file of its own.

A file that stops changing is a dead driver's. No two machines' clocks are ever compared.
"""

import contextlib
import itertools
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from stylefnm_core import storage
from stylefnm_core.errors import Halted, UserError
from stylefnm_core.outages import no_waiting

FOLDER = "drivers"
OWN_FILE = re.compile(rf"{FOLDER}/[0-9a-f]{{32}}\.json")
BEAT, SILENCE = 2, 12  # seconds


def holds_other_files(folder: str) -> bool:
    return storage.is_file(folder) or not all(map(OWN_FILE.fullmatch, storage.files(folder)))


def _others(folder: str, own: str) -> dict[str, dict[str, Any]]:
    found = {}
    for name in storage.files(storage.join(folder, FOLDER)):
        address = storage.join(folder, FOLDER, name)
        if address != own and OWN_FILE.fullmatch(f"{FOLDER}/{name}"):
            try:
                found[address] = storage.read_json(address)
            except FileNotFoundError:
                continue
            except ValueError:  # cut short by a power cut
                found[address] = {}
    return found


def await_vacancy(folder: str, own: str = "") -> None:
    """Refuse a folder whose driver is alive. Of two that are still asking, one stays."""
    seen: dict[str, tuple[dict[str, Any], float]] = {}
    while others := _others(folder, own):
        for address, other in others.items():
            before, since = seen.setdefault(address, (other, time.monotonic()))
            if other != before:
                if other["holds"] or not own or address < own:
                    raise UserError(
                        f"{folder} is in use by another run: process {other['process']} on "
                        f"{other['host']}, since {other['since']}. Stop it, or change --out."
                    )
                del seen[address]
            elif time.monotonic() > since + SILENCE:
                storage.remove_file(address)
        time.sleep(BEAT / 4)


@contextlib.contextmanager
def lease(folder: str, on_loss: Callable[[], object]) -> Iterator[None]:
    """Calls `on_loss` if another driver has taken this one for dead, as after a suspension."""
    own, beats = storage.join(folder, FOLDER, f"{uuid.uuid4().hex}.json"), itertools.count()
    since = time.strftime("%Y-%m-%d %H:%M:%S %Z")
    driver = {"host": socket.gethostname(), "process": os.getpid(), "since": since, "holds": False}
    released, lost = threading.Event(), threading.Event()

    def beat() -> None:
        while not released.wait(BEAT):
            with no_waiting(), contextlib.suppress(OSError, UserError):  # the run reports outages
                if not storage.is_file(own) and _others(folder, own):
                    lost.set()
                    on_loss()
                    return
                storage.write_json(own, driver | {"beat": next(beats)})

    try:
        storage.write_json(own, driver)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error}. Choose another --out.") from error
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        await_vacancy(folder, own)
        driver["holds"] = True
        yield
    except KeyboardInterrupt:
        if lost.is_set():
            raise Halted(f"Another driver has taken {folder} over, so this one stops.") from None
        raise
    finally:
        released.set()
        heart.join()
        with no_waiting(), contextlib.suppress(OSError, UserError):
            storage.remove_file(own)
