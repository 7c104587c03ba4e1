"""What commands report without a traceback."""

import difflib
import sys
from collections.abc import Callable, Iterable

listeners: list[Callable[[str], object]] = []  # for warnings, where nobody reads the terminal


class UserError(Exception):
    """A mistake that the user can fix. The message names the thing, the cause and the remedy."""

    exit_status = 2


class Halted(UserError):
    """The command was right, but its work cannot go on."""

    exit_status = 1


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is answered like Ctrl-C."""


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr, flush=True)
    for listener in listeners:
        listener(text)


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a misspelt name, pointing at the nearest known one."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=0.0)[0]
    listing = f" Known: {', '.join(names)}." if len(names) <= 12 else ""
    return UserError(f"Unknown {kind} '{name}'. Did you mean '{nearest}'?{listing}")
