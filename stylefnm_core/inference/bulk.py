"""Normalizing many photos into a folder, in threads or wherever a mapper sends them."""

import contextlib
import functools
import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice

from stylefnm_core import storage
from stylefnm_core.errors import UserError
from stylefnm_core.faces.cropping import Crop
from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.reading import BadPhoto, read_photo
from stylefnm_core.inference.inputs import Input, Inputs, PhotoFile, StoredFace
from stylefnm_core.inference.marking import marked_png
from stylefnm_core.inference.model import Model
from stylefnm_core.inference.normalizer import Normalizer, named_template
from stylefnm_core.inference.out_folder import Drawn, OutFolder
from stylefnm_core.inference.runtimes import cores, runtime_on
from stylefnm_core.mapping import Mapper
from stylefnm_core.sheets import sheet

CHUNK = 32  # photos in one piece of work
WRITERS = 8  # for S3, where each file costs round trips
SHEET_PAIRS, PAIRS_IN_A_ROW = 48, 4
NAMED_FAILURES = 10

_loading = threading.Lock()


@dataclass(frozen=True)
class NormalizeOptions:
    all_faces: bool = False
    aligned: str | None = None  # the template that the photos are already on
    sheet: bool = False
    device: str = "cpu"


DEFAULTS = NormalizeOptions()


@dataclass(frozen=True)
class Report:
    results: str  # the address of results.jsonl
    statuses: Counter[str]  # of this run's work
    earlier: int  # inputs that an earlier run had finished
    failures: list[tuple[str, str]]  # the first few, with their status
    sheet: str | None


def normalize(
    listed: Inputs,
    model: Model,
    out: str,
    options: NormalizeOptions = DEFAULTS,
    mapper_for: Callable[[int], Mapper | None] = lambda photos: None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    """Write each input's passport photo to `out`, unless an earlier run has.

    `mapper_for` is told how many photos are left, once nothing is wrong with the request, and may
    give a mapper to use in place of this process's threads.
    """
    if options.aligned:
        named_template(options.aligned)
    settings = {
        "model": model.fingerprint,
        "all_faces": options.all_faces,
        "aligned": options.aligned,
    }
    folder = OutFolder(out, settings)
    inputs = [item for item in listed.items if not folder.is_own(item)]
    if not inputs:
        raise UserError(f"The inputs are all earlier outputs in {out}. Give the original photos.")
    todo = folder.unfinished(inputs)
    detects = not options.aligned and any(_may_detect(item.content) for item in inputs)
    # Many photos share the cores out; a few take turns on all of them.
    threads = cores() if len(todo) < cores() else 1
    worker = _Worker(model, Detector.load(model.folder) if detects else None, options, threads)
    worker.load()
    folder.begin()

    size = min(CHUNK, math.ceil(len(todo) / cores())) or 1
    chunks = [todo[start : start + size] for start in range(0, len(todo), size)]
    mapper = mapper_for(len(todo))
    work = replace(worker, threads=1) if mapper else worker
    statuses: Counter[str] = Counter()
    failures: list[tuple[str, str]] = []
    earlier = len(inputs) - len(todo)
    progress(earlier, len(inputs))
    with _writing(folder) as writers:
        outcomes = (mapper or in_threads)(work, chunks)
        for chunk, drawn in zip(chunks, outcomes, strict=True):
            names = [item.address.removeprefix(listed.root) for item in chunk]
            for row in writers.map(folder.store, chunk, names, drawn):
                folder.record(row)
                statuses[row["status"]] += 1
                if row["status"] != "ok" and len(failures) < NAMED_FAILURES:
                    failures.append((row["input"], row["status"]))
            progress(earlier + statuses.total(), len(inputs))
        picture = _write_sheet(inputs, worker, folder) if options.sheet else None
    return Report(folder.results, statuses, earlier, failures, picture)


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """A mapper on all cores, which runs only a little ahead of its reader."""
    pool = ThreadPoolExecutor(cores())
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 2 * cores():
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def _writing(folder: OutFolder) -> Iterator[ThreadPoolExecutor]:
    """Threads to write with. What they finish is listed, however the run ends."""
    try:
        with ThreadPoolExecutor(WRITERS if storage.is_remote(folder.folder) else 1) as writers:
            try:
                yield writers
            finally:
                folder.save()
    except OSError as error:
        raise UserError(
            f"Reading or writing failed: {error}. Check the disk or the network; the same command "
            "then continues from here."
        ) from error


def _may_detect(content: PhotoFile | StoredFace) -> bool:
    return isinstance(content, PhotoFile) and content.landmarks is None


@dataclass(frozen=True)
class _Worker:
    """The work that is sent to other machines. It carries every network that it needs."""

    model: Model
    detector: Detector | None
    options: NormalizeOptions
    threads: int

    def load(self) -> Normalizer:
        with _loading:
            return _normalizer(self)

    def __call__(self, chunk: list[Input]) -> list[list[Drawn] | str]:
        """Each input's faces, or the reason for having none."""
        found = [*map(self.crops, chunk)]
        crops = [crop for some in found if isinstance(some, list) for crop in some]
        drawn = (
            Drawn(face.png(), face.identity, face.landmarks.round(1).tolist())
            for face in self.load().redraw(crops)
        )
        return [some if isinstance(some, str) else [*islice(drawn, len(some))] for some in found]

    def crops(self, item: Input) -> list[Crop] | str:
        photo = item.content
        try:
            if isinstance(photo, StoredFace):
                return [photo.crop()]
            return self.load().crops(
                photo.files.photo(photo.name),
                all_faces=self.options.all_faces,
                aligned=self.options.aligned,
                box=photo.box,
                landmarks=photo.landmarks,
            )
        except BadPhoto as bad:
            return bad.reason


@functools.lru_cache(maxsize=1)
def _normalizer(worker: _Worker) -> Normalizer:
    """Kept by the process, since a worker arrives anew with each task."""
    runtime = runtime_on(worker.options.device, worker.model, worker.threads)
    return Normalizer(worker.model, runtime, detector=worker.detector)


def _write_sheet(inputs: Sequence[Input], worker: _Worker, folder: OutFolder) -> str | None:
    """The first main faces, each beside its output."""
    pictures = []
    done = ((item, name) for item in inputs if (name := folder.row(item).get("output")))
    for item, name in islice(done, SHEET_PAIRS):
        if isinstance(crops := worker.crops(item), list):
            after = read_photo(storage.read(storage.join(folder.folder, name))).image
            pictures += [crops[0].on(worker.model.template), after]
    if not pictures:
        return None
    width = min(len(pictures), 2 * PAIRS_IN_A_ROW)
    rows = [pictures[start : start + width] for start in range(0, len(pictures), width)]
    page = read_photo(sheet(rows, column_labels=["photo", "synthetic"] * (width // 2))).image
    return folder.store_sheet(marked_png(page))
