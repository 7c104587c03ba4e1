"""The one exception that commands report without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake that the user can fix. The message names the thing, the cause and the remedy."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a misspelt name, pointing at the nearest known one."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=0.0)[0]
    listing = f" Known: {', '.join(names)}." if len(names) <= 12 else ""
    return UserError(f"Unknown {kind} '{name}'. Did you mean '{nearest}'?{listing}")
