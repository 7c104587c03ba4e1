"""What became of the candidates: figures in report.json, the same as text, and a contact sheet."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from stylefnm_core import storage
from stylefnm_core.data.manifest import Manifest, row_crop
from stylefnm_core.data.summary import COLUMNS, SHEET
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.passport.choosing import Rules
from stylefnm_core.passport.probes import Probes, Row, embedded, label
from stylefnm_core.passport.scoring import MEASURES, column
from stylefnm_core.passport.workshop import Source, Workshop
from stylefnm_core.sheets import sheet

FIGURES, STRIP = "report.json", "before-after.png"
NEIGHBOURS = 100  # faces of each group among which nearest neighbours are sought
SHEET_ROWS = 12


def means(scores: pa.Table) -> dict[str, float]:
    measured = scores.filter(scores["skin_tone"].is_valid())
    return {name: float(column(measured, name).mean()) for name in MEASURES}


def write_report(
    workshop: Workshop,
    manifest: Manifest,
    source: Source,
    scores: pa.Table,
    kept: pa.Table,
    probes: Probes,
) -> None:
    rules, folder, judge = source.rules, manifest.folder, workshop.judge
    passed, dropped = rules.filter(scores)
    own, strip = source.explain(workshop, manifest, kept)
    tallies = [rules.tally(table) for table in (scores, passed, kept)]
    samples, extra = _samples(manifest, rules, tallies[2]), own.pop("groups", {})
    groups: dict[str, Row] = {}
    for group in rules.groups:
        counts = zip(("candidates", "passed", "kept"), tallies, strict=True)
        groups[group] = {name: tally[group] for name, tally in counts} | extra.get(group, {})
        if judge and len(samples[group]) > 1:
            features = embedded(judge, samples[group])
            cosines = features @ features.T - 2 * np.eye(len(features))
            groups[group]["nearest cosine"] = float(cosines.max(1).mean())
    figures = {
        "candidates": len(scores),
        "kept": len(kept),
        "dropped": dropped | {"surplus": len(passed) - len(kept)},
        "groups": groups,
        "means": own.pop("means", {}) | {"candidates": means(scores), "kept": means(kept)},
        "probe accuracy": probes.accuracy,
        "balanced by": ["gender"] * bool(rules.genders) + ["skin tone"] * bool(rules.bands),
        **own,
    }
    storage.write_json(storage.join(folder, FIGURES), figures)
    if strip:
        storage.write(storage.join(folder, STRIP), strip)
    shown = COLUMNS * max(1, SHEET_ROWS // len(groups))
    lines = [
        (group, [row_crop(row, PASSPORT) for row in samples[group][start : start + COLUMNS]])
        for group in groups
        for start in range(0, min(shown, len(samples[group])), COLUMNS)
    ]
    picture = sheet([faces for _, faces in lines], row_labels=[group for group, _ in lines])
    storage.write(storage.join(folder, SHEET), picture)


def _samples(manifest: Manifest, rules: Rules, sizes: dict[str, int]) -> dict[str, list[Row]]:
    """Each group's first rows, which are as good as random."""
    wanted = max(NEIGHBOURS, COLUMNS * SHEET_ROWS // len(sizes))
    missing = sum(min(size, wanted) for size in sizes.values())
    samples: dict[str, list[Row]] = defaultdict(list)
    for row in manifest.rows(["attributes", "crop", "landmarks"]):
        rows = samples[rules.group(label(row, "gender"), label(row, "skin_band"))]
        if len(rows) < wanted:
            rows.append(row)
            missing -= 1
        if not missing:
            break
    return samples


def describe(folder: str) -> str:
    figures = storage.read_json(storage.join(folder, FIGURES))
    balanced = " and ".join(figures["balanced by"]) or "nothing"
    lines = [
        f"{figures['kept']:,} of {figures['candidates']:,} candidates are in {folder}, "
        f"balanced by {balanced}."
    ]
    if "gender" not in figures["balanced by"]:
        lines.append("Gender is not balanced. That needs labels on the faces, or --labels.")
    if "expression" not in figures["probe accuracy"] and "parents dropped" not in figures:
        lines.append("Only smiles that show teeth were seen. --labels finds closed ones too.")
    for title in ("parents dropped", "dropped", "probe accuracy", "edits"):
        if listed := {name: n for name, n in figures.get(title, {}).items() if n}:
            lines += ["", title.capitalize()]
            lines += [f"{_cell(n):>10}  {name}" for name, n in listed.items()]
    lines += [*_table("Groups", figures["groups"]), *_table("Means", figures["means"]), ""]
    files = [storage.join(folder, name) for name in (SHEET, STRIP, FIGURES)]
    return "\n".join([*lines, *filter(storage.is_file, files)])


def _table(title: str, rows: Mapping[str, Mapping[str, Any]]) -> list[str]:
    heads = list(dict.fromkeys(head for row in rows.values() for head in row))
    cells = [[title, *heads]]
    cells += [[name, *(_cell(row.get(head)) for head in heads)] for name, row in rows.items()]
    first, *widths = (max(map(len, each)) for each in zip(*cells, strict=True))
    return [
        "",
        *("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells),
    ]


def _cell(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.2f}"
