"""The core's `Mapper`, on this machine's cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import torch


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """The networks release the GIL, and run faster side by side than each over all the cores."""
    cores, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    try:
        with ThreadPoolExecutor(cores) as pool:
            yield from pool.map(work, items)
    finally:
        torch.set_num_threads(cores)
        cv2.setNumThreads(opencv_threads)
