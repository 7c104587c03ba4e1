"""What a prepared set holds: counts, the list of failures, and a contact sheet."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import cv2

from stylefnm_core import storage
from stylefnm_core.data.manifest import OK, ROLES, SPLITS, Manifest, decode_crop
from stylefnm_core.faces.reading import REASONS
from stylefnm_core.faces.templates import Image
from stylefnm_core.sheets import sheet

SHEET = "contact-sheet.png"
FAILURES = "failures.jsonl"
COLUMNS = 12
SHEET_ROWS = {"wild": 4, "normal": 2, "no_face": 1}


@dataclass(frozen=True)
class Summary:
    manifest: Manifest
    usable: Counter[tuple[str, str]]  # photos by role and split
    people: Counter[str]  # known subjects with a usable photo, by split
    poses: Counter[int | None]  # all photos, by pose
    failures: list[dict[str, Any]]  # source, subject, yaw and status of each

    @property
    def sheet(self) -> str:
        return storage.join(self.manifest.folder, SHEET)

    @property
    def failure_list(self) -> str:
        return storage.join(self.manifest.folder, FAILURES)

    @property
    def failed(self) -> Counter[tuple[int | None, str]]:
        """Photos by pose and reason."""
        return Counter((pose(row["yaw"]), row["status"]) for row in self.failures)

    def __str__(self) -> str:
        lines = [
            f"{self.usable.total():,} of {self.poses.total():,} photos are ready in "
            f"{self.manifest.folder}",
            " " * 8 + "".join(f"{split:>12}" for split in SPLITS),
        ]
        counts = {role: [self.usable[role, split] for split in SPLITS] for role in ROLES}
        if self.people:
            counts["people"] = [self.people[split] for split in SPLITS]
        lines += [
            f"  {name:<6}" + "".join(f"{n:>12,}" for n in row) for name, row in counts.items()
        ]
        if self.failures:
            lines.append(f"{len(self.failures):,} failed, listed in {self.failure_list}")
        failed = self.failed
        for angle, reason in sorted(failed, key=lambda key: (key[0] is None, key)):
            name = "unknown pose" if angle is None else f"yaw ±{angle}°" if angle else "frontal"
            lines.append(f"  {name}: {failed[angle, reason]:,} of {self.poses[angle]:,}, {reason}")
        return "\n".join([*lines, f"Contact sheet: {self.sheet}"])


def pose(yaw: float | None) -> int | None:
    """The size of the yaw, to the nearest 15 degrees."""
    return None if yaw is None else round(abs(yaw) / 15) * 15


def summarize(manifest: Manifest) -> Summary:
    summary = Summary(manifest, Counter(), Counter(), Counter(), [])
    splits = {}
    for row in manifest.rows(["source", "subject", "role", "split", "yaw", "status"]):
        summary.poses[pose(row["yaw"])] += 1
        if row["status"] != OK:
            summary.failures.append(row)
            continue
        summary.usable[row["role"], row["split"]] += 1
        if row["subject"]:
            splits[row["subject"]] = row["split"]
    summary.people.update(splits.values())
    summary.failures.sort(key=lambda row: row["source"])
    return summary


def write_failures(summary: Summary) -> None:
    lines = (
        json.dumps({**row, "message": REASONS[row["status"]]}, ensure_ascii=False) + "\n"
        for row in summary.failures
    )
    storage.write(summary.failure_list, "".join(lines).encode())


def write_sheet(summary: Summary) -> None:
    """The first crops of each kind, which are a random sample, with their landmarks."""
    manifest = summary.manifest
    crops: dict[str, list[Image]] = defaultdict(list)

    def wanted(row: dict[str, Any]) -> str | None:
        kind: str = row["role"] if row["status"] == OK else row["status"]
        return kind if len(crops[kind]) < SHEET_ROWS.get(kind, 0) * COLUMNS else None

    for shard in manifest.shards:
        if any(map(wanted, manifest.read(shard, ["role", "status"]).to_pylist())):
            for row in manifest.read(shard, ["role", "status", "crop", "landmarks"]).to_pylist():
                if kind := wanted(row):
                    crops[kind].append(_marked(row))
    rows = [
        (kind, crops[kind][start : start + COLUMNS])
        for kind in SHEET_ROWS
        for start in range(0, len(crops[kind]), COLUMNS)
    ]
    picture = sheet([row for _, row in rows], row_labels=[kind for kind, _ in rows])
    storage.write(summary.sheet, picture)


def _marked(row: dict[str, Any]) -> Image:
    image = decode_crop(row["crop"])
    if row["status"] == OK:
        for x, y in zip(row["landmarks"][::2], row["landmarks"][1::2], strict=True):
            cv2.circle(image, (round(x), round(y)), 2, (0, 255, 0), cv2.FILLED)
    return image
