"""Ctrl-C and SIGTERM: the first asks training to save and stop, and the second does not wait."""

import contextlib
import os
import signal
from collections.abc import Iterator

from stylefnm_core.errors import Terminated

SIGNALS = {signal.SIGINT: KeyboardInterrupt, signal.SIGTERM: Terminated}


class Stop(contextlib.AbstractContextManager["Stop"]):
    _signal: int | None = None
    _saving = False

    def __enter__(self) -> "Stop":
        self._before = {number: signal.signal(number, self._handle) for number in SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _: object) -> None:
        first, self._signal = self._signal is None, number
        if not (first and self._saving):
            raise SIGNALS[signal.Signals(number)]
        # Not print, which the signal may have interrupted.
        with contextlib.suppress(OSError):
            os.write(2, b"\nSaving a checkpoint. Ctrl-C again stops without one.\n")

    def is_asked(self) -> bool:
        return self._signal is not None

    def at_once(self) -> None:
        """From any thread."""
        self._signal = signal.SIGINT
        os.kill(os.getpid(), signal.SIGINT)

    @contextlib.contextmanager
    def after_saving(self) -> Iterator[None]:
        """The body must watch `is_asked`. The interruption is raised when it ends."""
        signal.signal(signal.SIGTERM, self._handle)  # connecting to Ray has replaced it
        self._saving = True
        try:
            yield
        finally:
            self._saving = False
        if self._signal:
            raise SIGNALS[signal.Signals(self._signal)]
