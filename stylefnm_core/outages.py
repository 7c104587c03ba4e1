"""Waiting for an object store that is down, or for room on a full disk."""

import contextlib
import contextvars
import errno
import os
import re
import time
from collections.abc import Callable, Iterator

from stylefnm_core.errors import Halted, UserError, warn

VARIABLE, SECONDS = "STYLEFNM_PATIENCE", 120
LONGEST_PAUSE = 3
# Arrow gives the AWS SDK's errors only as text.
PASSING = re.compile(
    r"AWS Error (NETWORK_CONNECTION|REQUEST_TIMEOUT|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE"
    r"|SERVICE_UNAVAILABLE|UNKNOWN \(HTTP status 5)"
)

_answered: set[str] = set()
_waits = contextvars.ContextVar("waits", default=True)


def patience() -> float:
    text = os.environ.get(VARIABLE) or str(SECONDS)
    if not re.fullmatch(r"\d+\.?\d*", text.strip()):
        raise UserError(f"{VARIABLE} is '{text}'. Give a number of seconds, such as {SECONDS}.")
    return float(text)


@contextlib.contextmanager
def no_waiting() -> Iterator[None]:
    token = _waits.set(False)
    try:
        yield
    finally:
        _waits.reset(token)


def outlasting[Result](address: str, action: Callable[[], Result]) -> Result:
    """Repeat `action` while its trouble with `address` may pass.

    A store that has never answered is more likely misspelt than down, so it is not waited for,
    unless the variable is set. Workers always have it: their driver has had an answer.
    """
    store, deadline, pause = "/".join(address.split("/")[:3]), None, 0.2
    while True:
        try:
            result = action()
            _answered.add(store)
            return result
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            trusted = store in _answered or VARIABLE in os.environ
            down = PASSING.search(str(error)) if trusted else None
            if not (_waits.get() and (full or down)):
                raise
            trouble = (
                f"{store} does not answer ({down[1].lower().replace('_', ' ').partition(' (')[0]})"
                if down
                else f"The disk has no room for {address}"
            )
            if deadline is None:
                deadline = time.monotonic() + patience()
                warn(f"{trouble}. Trying again for {patience():g} s.")
            elif time.monotonic() > deadline:
                raise Halted(
                    f"{trouble}, after {patience():g} s of trying. What was saved before is whole. "
                    f"Repeat the command when {'there is room' if full else 'it is back'}."
                ) from error
        time.sleep(pause := min(2 * pause, LONGEST_PAUSE))
