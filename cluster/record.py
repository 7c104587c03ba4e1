"""A run's record in MLflow. A thread sends it, so that training never waits for the server.

What cannot be sent waits in the run's folder, for the server's return or the next command.
"""

import contextlib
import importlib.util
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cluster.registration import register
from cluster.tracking import Identity, Tracker, Unreachable, cause_of
from stylefnm_core import storage
from stylefnm_core.config import Config, flatten
from stylefnm_core.config.overrides import fixed
from stylefnm_core.errors import UserError, warn
from stylefnm_core.formats import Damaged, Format
from stylefnm_core.outages import no_waiting
from stylefnm_core.training.loop import Report
from stylefnm_core.training.run_folder import RunFolder

STATE = Format("mlflow", 1, "")
LONGEST_PAUSE, LAST_WAIT, FIRST_WAIT, LONGEST_UPLOAD = 20, 20, 30, 300  # seconds
BACKLOG = 10  # entries; more mean a server that hangs, and has yet to fail


def open_tracker(home: str) -> Tracker | None:
    """Refuses a wrong setting, but not a server that is down or slow: the record will wait."""
    if not importlib.util.find_spec("mlflow"):
        return None
    tracker, refusals = Tracker(home), []

    def connect() -> None:
        try:
            tracker.connect()
        except UserError as error:
            refusals.append(error)

    attempt = threading.Thread(target=connect, daemon=True)
    attempt.start()
    attempt.join(FIRST_WAIT if tracker.uri.startswith("http") else None)
    if refusals and not isinstance(refusals[0], Unreachable):
        raise refusals[0]
    return tracker


def identity_of(key: str, out: str, config: Config) -> Identity:
    return Identity(key, out.rpartition("/")[2], fixed(config), {"out": out})


def stored_state(folder: str) -> dict[str, Any]:
    with contextlib.suppress(Damaged):
        if STATE.is_at(folder):
            return STATE.read(folder)
    return {"unsent": [], "registered": {}}


class Record:
    """An entry is the name of one of the `_send_` methods, and its arguments as JSON."""

    def __init__(self, tracker: Tracker | None, folder: str, identity: Identity) -> None:
        self.tracker, self.folder, self.identity = tracker, folder, identity
        state = stored_state(folder)
        self.unsent: list[list[Any]] = state["unsent"]
        self.registered: dict[str, str] = state["registered"]  # addresses, by name and step
        self.id: str | None = None
        self._stored, self._failing = [*self.unsent], False
        self._changing, self._storing = threading.Lock(), threading.Lock()
        self._sender: threading.Thread | None = None
        self._hurry, self._deadline = threading.Event(), float("inf")

    def add(self, *entry: Any) -> None:
        with self._changing:
            if self.tracker and entry:
                with contextlib.suppress(ValueError):
                    self.unsent.remove([*entry])
                self.unsent.append([*entry])
            if self.tracker and self.unsent and not self._sender:
                self._sender = threading.Thread(target=self._send_all, daemon=True)
                self._sender.start()
        if self._failing or len(self.unsent) > BACKLOG:
            self._store()

    def begin(self, config: Config | None = None) -> None:
        self.add("status", "RUNNING")
        if config:
            self.add("config", flatten(config))

    def report(self, news: Report) -> None:
        if news.scalars:
            self.add("scalars", news.step, time.time(), news.scalars)
        if news.samples:
            self.add("file", news.samples, "samples")

    def register(self, name: str, run: str, steps: int) -> None:
        """The model of the run in the folder `run`, once."""
        if f"{name}/{steps}" not in self.registered:
            self.add("model", name, run, steps)

    @contextlib.contextmanager
    def running(
        self, config: Config | None = None, nested: Iterable["Record"] = ()
    ) -> Iterator[None]:
        self.begin(config)
        status = "FAILED"
        try:
            yield
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            self.add("status", status)
            self._flush([self, *nested], patiently=status == "FINISHED")

    def _flush(self, records: Sequence["Record"], *, patiently: bool) -> None:
        """Wait until all is sent, or something still fails after a while, or the server hangs."""
        now = time.monotonic()
        for record in records:
            record._deadline = now + LAST_WAIT * patiently
            record.add()
            record._store()
            record._hurry.set()
        for record in records:
            if sender := record._sender:
                longest = LONGEST_UPLOAD if patiently else LONGEST_PAUSE
                sender.join(max(0, now + longest - time.monotonic()))
            record._store()
        if (count := sum(len(record.unsent) for record in records)) and self.tracker:
            warn(
                f"MLflow at {self.tracker.address} lacks {count} entries, which wait in "
                f"{self.folder}. The same command sends them."
            )

    def _store(self, *, always: bool = False) -> None:
        with self._storing, no_waiting(), contextlib.suppress(OSError, UserError):
            unsent = [*self.unsent]
            if always or unsent != self._stored:
                STATE.write(self.folder, {"unsent": unsent, "registered": self.registered})
                self._stored = unsent

    def _send_all(self) -> None:
        pause = 1
        while True:
            last_try = time.monotonic() > self._deadline
            cause = self._send_round()
            if cause and not self._failing and self.tracker:
                warn(f"MLflow at {self.tracker.address} is failing ({cause}). Entries will wait.")
            if cause or self._failing or self._stored:
                self._store()
            self._failing = bool(cause)
            with self._changing:
                if not self.unsent or (cause and last_try):
                    self._sender = None
                    return
            pause = min(2 * pause, LONGEST_PAUSE) if cause else 1
            if cause and self._hurry.wait(min(pause, max(0, self._deadline - time.monotonic()))):
                self._hurry.clear()

    def _send_round(self) -> str | None:
        """Try each entry, so that one that always fails holds up no other. Gives the last cause."""
        assert self.tracker
        cause = None
        for entry in [*self.unsent]:
            try:
                if cause or not self.id:  # is the server itself there?
                    self.id = self.tracker.run_id(self.identity)
            except Exception as error:
                return cause_of(error)
            try:
                with no_waiting():
                    getattr(self, f"_send_{entry[0]}")(self.tracker, *entry[1:])
            except Exception as error:
                cause = cause_of(error)
                if entry[0] == "status":  # a later one must not overtake it
                    break
            else:
                with self._changing:
                    self.unsent = [other for other in self.unsent if other is not entry]
        return cause

    def _send_status(self, tracker: Tracker, status: str) -> None:
        if status == "RUNNING":
            tracker.client.update_run(self.id, status)
        else:
            tracker.client.set_terminated(self.id, status)

    def _send_tag(self, tracker: Tracker, name: str, value: str) -> None:
        tracker.client.set_tag(self.id, name, value)

    def _send_config(self, tracker: Tracker, config: dict[str, Any]) -> None:
        tracker.client.log_dict(self.id, config, "config.yaml")

    def _send_scalars(self, tracker: Tracker, *scalars: Any) -> None:
        tracker.scalars(str(self.id), *scalars)

    def _send_file(self, tracker: Tracker, address: str, folder: str | None) -> None:
        if storage.is_file(address):
            with tempfile.TemporaryDirectory() as copy:
                storage.write(f"{copy}/{address.rpartition('/')[2]}", storage.read(address))
                tracker.client.log_artifacts(self.id, copy, folder)

    def _send_checkpoint(self, tracker: Tracker, run: str) -> None:
        """Whichever is the newest by now."""
        with tempfile.TemporaryDirectory() as copy:
            storage.copy_folder(RunFolder(run).checkpoint(RunFolder(run).last_step()), copy)
            tracker.client.log_artifacts(self.id, copy, "checkpoint")

    def _send_model(self, tracker: Tracker, name: str, run: str, steps: int) -> None:
        if RunFolder(run).finished_steps() != steps:
            warn(f"The model of step {steps} was trained further before it could be registered.")
            return
        self.registered[f"{name}/{steps}"] = register(tracker.client, str(self.id), name, run)
        self._store(always=True)
