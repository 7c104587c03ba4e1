"""From any method's candidates to a manifest: score, filter, balance, write and report."""

import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from stylefnm_core import storage
from stylefnm_core.data import manifest
from stylefnm_core.data.manifest import Manifest, Shard, shard_name
from stylefnm_core.errors import UserError
from stylefnm_core.experts import load_expert
from stylefnm_core.mapping import Mapper, in_process
from stylefnm_core.passport.choosing import Shortage
from stylefnm_core.passport.options import PassportOptions
from stylefnm_core.passport.probes import Probes, Row
from stylefnm_core.passport.report import describe, write_report
from stylefnm_core.passport.workshop import DRAFTS, Source, Workshop

SHARD_ROWS = 256
CHOICE = "choice.json"  # says which candidates the shards so far are of


def build_passport_set(
    method: str,
    address: str,
    out: str,
    options: PassportOptions,
    mapper: Mapper = in_process,
    progress: Callable[[str, int, int], None] = lambda *_: None,
) -> str:
    """Write the set to `out`, or finish one that was begun there. Gives the report's text.

    Until the set is finished, its count, balance and limits may change without new scoring,
    unless that changes the parents or the groups of morphs.
    """
    options.check(method)
    out = storage.absolute(out)
    labelled = Manifest.open(options.labels) if options.labels else None
    network = functools.cache(lambda name: None if name.lower() == "none" else load_expert(name))
    probes = Probes.fit(labelled, network(options.recognizer)) if labelled else Probes()
    source = _source(method)(address, options, probes)
    identity = {
        "method": method,
        **source.identity,
        "labels": labelled and labelled.fingerprint,
        "recognizer": probes.recognizer and probes.recognizer.key,
    }
    rules = source.rules
    if options.count < len(rules.groups):
        raise UserError(
            f"--count {options.count} cannot fill {len(rules.groups)} groups. Raise it."
        )
    origin = identity | {"count": options.count, "limits": rules.limits, "groups": rules.groups}
    workshop = Workshop(out, mapper, progress, network(options.judge))
    workshop.claim(identity)
    if manifest.FORMAT.is_at(out):
        workshop.refuse_changes(Manifest.open(out).origin, origin)
    else:
        scores = source.candidates(workshop, options.count)
        passed, dropped = rules.filter(scores)
        try:
            kept = rules.balance(passed, options.count)
        except Shortage as short:
            faults = "".join(f"\n{n:>10,}  {fault}" for fault, n in dropped.items() if n)
            raise UserError(
                f"{short} Or loosen a limit, or choose another --balance. Of {len(scores):,} "
                f"candidates, {len(passed):,} passed.{faults}"
            ) from None
        shards = _write_shards(workshop, source, kept)
        finished = Manifest(out, shards, origin | {"people": list(source.people)})
        write_report(workshop, finished, source, scores, kept, probes)
        finished.finish()
    if storage.is_folder(drafts := storage.join(out, DRAFTS)):
        storage.remove_folder(drafts)
    return describe(out)


def _source(method: str) -> Callable[[str, PassportOptions, Probes], Source]:
    if method == "latent":  # the one that needs torch
        from stylefnm_core.passport.latent import Latents

        return Latents
    from stylefnm_core.passport.morph import Morphs
    from stylefnm_core.passport.selection import Selection

    return Morphs if method == "morph" else Selection


def _write_shards(workshop: Workshop, source: Source, kept: pa.Table) -> tuple[Shard, ...]:
    folder, records = workshop.folder, kept.to_pylist()
    chosen = hashlib.sha256(repr([(r["chunk"], r["row"]) for r in records]).encode()).hexdigest()
    marker, stored = storage.join(folder, CHOICE), storage.join(folder, "shards")
    if storage.is_folder(stored) and storage.read_json(marker) != chosen:
        storage.remove_folder(stored)
    storage.write_json(marker, chosen)

    count = math.ceil(len(records) / SHARD_ROWS)
    names = {f"shards/{name}" for name in storage.files(stored)}
    shards = {n: manifest.describe_shard(n, storage.read(storage.join(folder, n))) for n in names}
    todo = [
        (number, records[number * SHARD_ROWS : (number + 1) * SHARD_ROWS])
        for number in range(count)
        if shard_name(number) not in shards
    ]
    for shard in workshop.mapper(functools.partial(_write_shard, folder, source), todo):
        shards[shard.name] = shard
        workshop.progress("Writing shards", len(shards), count)
    return tuple(shards[shard_name(number)] for number in range(count))


def _write_shard(folder: str, source: Source, job: tuple[int, list[Row]]) -> Shard:
    number, records = job
    rows = source.rows(folder, records)
    return manifest.write_shard(folder, number, [*map(_as_normal, rows, records)])


def _as_normal(row: Row, record: Row) -> dict[str, Any]:
    found = {"skin_band": record["skin_band"], "typology_angle": f"{record['skin_tone']:.1f}"}
    found |= {"gender": record["gender"]} if record["gender"] else {}
    return row | {"role": "normal", "attributes": (row.get("attributes") or {}) | found}
