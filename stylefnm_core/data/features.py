"""Expert features of the training rows, computed once: the inputs and the expert never change."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from stylefnm_core import storage
from stylefnm_core.data.manifest import OK, Manifest, Shard, row_crop
from stylefnm_core.data.sources import Source
from stylefnm_core.mapping import Mapper

if TYPE_CHECKING:  # reading the cache needs no torch
    from stylefnm_core.experts import Expert

FOLDER = "features"


def cache_folder(manifest: Manifest, fallback: str) -> str:
    """Beside the set, where every run finds it; in `fallback` if the set is read-only."""
    folder = storage.join(manifest.folder, FOLDER)
    try:
        storage.write(
            storage.join(folder, "README"), b"A cache of expert features. Safe to delete."
        )
    except OSError:
        return storage.join(fallback, FOLDER)
    return folder


def _name(expert_key: str, shard: Shard) -> str:
    return f"{expert_key}/{shard.sha256[:24]}.safetensors"


def read_features(cache: str, expert_key: str, shard: Shard, rows: NDArray) -> NDArray[np.float32]:
    """Rows x (as stored, mirrored) x features."""
    stored = safetensors.numpy.load(storage.read(storage.join(cache, _name(expert_key, shard))))
    return np.asarray(stored["features"][np.searchsorted(stored["rows"], rows)])


def _embed_shard(expert: "Expert", device: str, job: tuple[str, Shard, str]) -> None:
    folder, shard, cache = job
    table = Manifest(folder, (), {}).read(shard, ["crop", "landmarks", "split", "status"])
    rows = {
        number: row
        for number, row in enumerate(table.to_pylist())
        if (row["status"], row["split"]) == (OK, "train")
    }
    crops = np.stack([row_crop(row, expert.template) for row in rows.values()])
    mirrored = np.ascontiguousarray(crops[:, :, ::-1])
    expert = expert.to(device)
    features = np.stack([expert.embed(crops), expert.embed(mirrored)], axis=1)
    data = safetensors.numpy.save({"rows": np.array([*rows]), "features": features})
    storage.write(storage.join(cache, _name(expert.key, shard)), data)


def cache_features(
    sources: Iterable[Source],
    experts: Sequence["Expert"],
    caches: dict[str, str],
    mapper: Mapper,
    progress: Callable[[int, int], None],
    device: str,
) -> None:
    """Fill in whatever `caches`, by manifest folder, lacks."""
    needed = {
        (source.manifest.folder, shard.name): shard
        for source in sources
        for shard, rows in zip(source.manifest.shards, source.rows, strict=True)
        if len(rows)
    }
    present = {folder: set(storage.files(cache)) for folder, cache in caches.items()}
    jobs = [
        [
            (folder, shard, caches[folder])
            for (folder, _), shard in needed.items()
            if _name(expert.key, shard) not in present[folder]
        ]
        for expert in experts
    ]
    done = 0
    for expert, missing in zip(experts, jobs, strict=True):
        for _ in mapper(functools.partial(_embed_shard, expert, device), missing):
            done += 1
            progress(done, sum(map(len, jobs)))
