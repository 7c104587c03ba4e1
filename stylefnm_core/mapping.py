"""How the core spreads work without importing Ray: it is handed a `Mapper`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol


class Mapper(Protocol):
    def __call__[Item, Result](
        self, work: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterable[Result]:
        """`work(item)` for each item, in order. All three may be pickled to other machines."""
        ...


def in_process[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterable[Result]:
    return map(work, items)
