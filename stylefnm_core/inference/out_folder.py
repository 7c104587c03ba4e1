"""The folder that `normalize` fills. It replaces no file that it cannot prove to be its own."""

import hashlib
import json
import posixpath
import re
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from stylefnm_core import storage
from stylefnm_core.errors import UserError
from stylefnm_core.faces.reading import REASONS
from stylefnm_core.formats import Format
from stylefnm_core.inference.inputs import ANYWHERE, Input, PhotoFile
from stylefnm_core.inference.marking import is_marked

ELSEWHERE = "Give another folder as --out."
SETTINGS = Format("normalization", 1, ELSEWHERE)  # written first: whose results these are
RESULTS = "results.jsonl"
LONGEST_NAME = 230  # bytes; file systems allow 255, and endings are added
SECONDS_BETWEEN_SAVES = 5

Row = dict[str, Any]


class Drawn(NamedTuple):
    png: bytes
    identity: float
    landmarks: list[list[float]]


class OutFolder:
    def __init__(self, folder: str, settings: dict[str, Any]) -> None:
        """Reads what earlier runs with the same `settings` left. Writes nothing yet."""
        self.folder, self._settings = storage.absolute(folder), settings
        self.results = storage.join(self.folder, RESULTS)
        self._lines: dict[str, bytes] = {}  # by the input's address; far smaller than rows
        self._taken: set[str] = set()  # outputs' names, as a file system that ignores case has them
        self._sheet: Row | None = None
        self._lock, self._next_save = threading.Lock(), 0.0
        if storage.is_file(folder):
            raise UserError(f"{folder} is a file. {ELSEWHERE}")
        if SETTINGS.is_at(folder):
            self._resume()
        elif _exists(self.results):
            raise self._foreign(RESULTS)

    def _foreign(self, name: str) -> UserError:
        return UserError(f"{self.folder} holds a {name} that is not StyleFNM's. {ELSEWHERE}")

    def _resume(self) -> None:
        if b'"all_faces"' not in storage.read(SETTINGS.index(self.folder)):
            raise self._foreign(f"{SETTINGS.name}.json")
        earlier = SETTINGS.read(self.folder)
        for name, value in self._settings.items():
            if earlier.get(name) != value:
                flag = "--" + name.replace("_", "-")
                raise UserError(f"{self.folder} holds results of another {flag}. {ELSEWHERE}")
        self._sheet = earlier.get("sheet")
        data = storage.read(self.results) if storage.is_file(self.results) else b""
        try:
            for line in filter(bytes.strip, data.splitlines()):
                row = json.loads(line)
                self._lines[row["address"]] = line
                self._taken.update(face["output"].casefold() for face in _faces(row))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.results} is damaged. Delete it; a rerun finds its outputs again."
            ) from error

    def begin(self) -> None:
        try:
            SETTINGS.write(self.folder, self._settings | {"sheet": self._sheet})
        except OSError as error:
            raise UserError(f"{self.folder} cannot be written to: {error}. {ELSEWHERE}") from error

    def row(self, item: Input) -> Row:
        row: Row = json.loads(self._lines.get(item.address, b"{}"))
        return row

    def is_own(self, item: Input) -> bool:
        """Whether a run wrote this supposed input, as happens when --out is among the inputs."""
        name = item.address.removeprefix(self.folder + "/")
        if name == item.address or not isinstance(item.content, PhotoFile):
            return False
        if name == RESULTS or item.address == SETTINGS.index(self.folder):
            return True
        return name.endswith(".png") and storage.is_file(item.address) and is_marked(item.address)

    def unfinished(self, inputs: Sequence[Input]) -> list[Input]:
        """Those that are new, have changed, failed, or have lost an output."""

        def outputs(item: Input) -> list[str]:
            row = self.row(item)
            faces = _faces(row) if row.get("stamp") == item.stamp else []
            return [storage.join(self.folder, face["output"]) for face in faces]

        present = ANYWHERE.stamps(address for item in inputs for address in outputs(item))
        return [
            item for item in inputs if not (made := outputs(item)) or set(made) - present.keys()
        ]

    def store(self, item: Input, name: str, outcome: list[Drawn] | str) -> Row:
        """Write an input's faces, for which `name` is wanted, and give its row."""
        row: Row = {"input": item.label, "status": "ok", "output": None, "identity": None}
        earlier = _faces(self.row(item))
        if isinstance(outcome, str):
            row |= {"status": outcome, "message": REASONS[outcome]}
        else:
            faces = [
                {
                    "output": self._place(
                        f"{name}.face{n + 1}" if n else name, face.png, *earlier[n : n + 1]
                    ),
                    "identity": round(face.identity, 4),
                    "landmarks": face.landmarks,
                    "sha256": _digest(face.png),
                }
                for n, face in enumerate(outcome)
            ]
            row |= faces[0] | ({"other_faces": faces[1:]} if self._settings["all_faces"] else {})
        if outcome != "missing":  # an output may be all that is left of such a photo
            for lost in earlier[len(_faces(row)) :]:
                self._remove(lost)
        return row | {"address": item.address, "stamp": item.stamp}

    def store_sheet(self, png: bytes) -> str:
        """Write the sheet over the last one, and give its address."""
        name = self._place("before-after", png, self._sheet)
        self._sheet = {"output": name, "sha256": _digest(png)}
        self.begin()
        return storage.join(self.folder, name)

    def record(self, row: Row) -> None:
        self._lines[row["address"]] = json.dumps(row, ensure_ascii=False).encode()
        if time.monotonic() > self._next_save:
            self.save()

    def save(self) -> None:
        """The whole list each time, since S3 cannot append; so the longer it is, the less often."""
        start = time.monotonic()
        storage.write(self.results, b"\n".join([*self._lines.values(), b""]))
        self._next_save = start + max(SECONDS_BETWEEN_SAVES, 100 * (time.monotonic() - start))

    def _place(self, name: str, png: bytes, earlier: Row | None = None) -> str:
        """Write `png` over its `earlier` self, or else as `name` with an ending that is free."""
        if earlier and self._put(earlier["output"], png, earlier["sha256"]):
            return str(earlier["output"])
        return next(free for free in self._claims(name) if self._put(free, png))

    def _claims(self, name: str) -> Iterator[str]:
        parts = [_safe(part) for part in name.split("/") if part not in ("", ".")]
        folders = (storage.join(self.folder, *parts[:depth]) for depth in range(1, len(parts)))
        stem = (
            _safe("_".join(parts)) if any(map(storage.is_file, folders)) else posixpath.join(*parts)
        )
        for number in count(1):
            claim = f"{stem}-{number}.png" if number > 1 else f"{stem}.png"
            with self._lock:
                if claim.casefold() in self._taken:
                    continue
                self._taken.add(claim.casefold())
            yield claim

    def _put(self, name: str, png: bytes, replaces: str | None = None) -> bool:
        """A file that already holds `png` will do: a run was killed before it could list it."""
        address = storage.join(self.folder, name)
        if _exists(address):
            held = _digest(storage.read(address)) if storage.is_file(address) else "a folder"
            if held != replaces:
                return held == _digest(png)
        storage.write(address, png)
        return True

    def _remove(self, face: Row) -> None:
        """An output of a face that is no longer in its input, unless somebody has altered it."""
        address = storage.join(self.folder, face["output"])
        if storage.is_file(address) and _digest(storage.read(address)) == face["sha256"]:
            system, path = storage._locate(address)
            system.delete_file(path)


def _faces(row: Row) -> list[Row]:
    return [row, *row.get("other_faces", ())] if row.get("output") else []


def _safe(part: str) -> str:
    """A name from a zip or a table must not lead out of the folder."""
    plain = "__" if part == ".." else re.sub(r"[\0-\x1f:\\]", "_", part)
    return plain.encode()[-LONGEST_NAME:].decode(errors="ignore")


def _exists(address: str) -> bool:
    return storage.is_file(address) or storage.is_folder(address)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
