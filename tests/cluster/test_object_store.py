"""Sets and outputs in SeaweedFS."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from cluster.work import build_feed, validator
from jobs import normalize
from stylefnm_core import storage
from stylefnm_core.data.batches import Loader
from stylefnm_core.data.manifest import Manifest, write_shard
from stylefnm_core.data.prepare import PrepareOptions, prepare
from stylefnm_core.mapping import in_process
from stylefnm_core.training.plan import Plan
from stylefnm_core.training.run_folder import RunFolder
from tests.inference.models import command, make_bundle
from tests.runs import ROOT
from tests.servers import ray_start

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ray_head(store):
    with ray_start(cpus=1) as environment:
        yield environment


def test_photos_shards_and_outputs_past_a_thousand_keys(store, heads, recognizers, tmp_path):
    crop = next(Manifest.open(heads).rows())["crop"]
    for number in range(1010):
        storage.write(f"s3://store/photos/{number}.jpg", crop)
    options = PrepareOptions(aligned="loose", shard_rows=1)
    prepare("folder", "s3://store/photos", "s3://store/many", options)
    many = Manifest.open("s3://store/many")
    many.check_shards()
    assert len(many.shards) == sum(map(len, many.labels())) == 1010

    model = make_bundle(tmp_path / "model", [recognizers["expert"]])
    flags = f"s3://store/photos --model {model} --aligned loose --out s3://store/drawn".split()
    assert command(*flags, main=normalize.main) == 0
    lines = storage.read("s3://store/drawn/results.jsonl").splitlines()
    outputs = {json.loads(line)["output"] for line in lines}
    assert len(outputs) == 1010 and outputs < {*storage.files("s3://store/drawn")}
    storage.remove_folder("s3://store/drawn")
    assert not storage.files("s3://store/drawn")


@pytest.fixture(scope="module")
def large(store, heads):
    """64 shards that each mix both roles with held-out people, and the mean bytes of a crop."""
    faces = [*Manifest.open(heads).rows()]
    kinds = [("train", "normal")] * 16 + [("train", "wild")] * 96 + [("validation", "wild")] * 16
    shards = [
        write_shard(
            "s3://store/large",
            number,
            [
                faces[(number + row) % len(faces)]
                | {"split": split, "role": role, "source": f"{number}/{row}.jpg"}
                | {"subject": f"{split}/{number}/{row // 4}"}
                for row, (split, role) in enumerate(kinds)
            ],
        )
        for number in range(64)
    ]
    Manifest("s3://store/large", tuple(shards), {}).finish()
    return "s3://store/large", np.mean([len(face["crop"]) for face in faces])


def test_a_large_set_is_opened_without_reading_it(store, large, tiny_config, tmp_path):
    folder, crop_bytes = large
    # Its 1,024 normal rows alone are few enough to cache, but encoding them means reading it all.
    config = tiny_config({"wild": folder, "normal": folder, "cached_rows": 2000})
    store.received = 0
    plan = Plan.of(replace(config, validation_people=4), RunFolder(str(tmp_path)))
    validator(plan)
    share = Loader(build_feed(plan, in_process, print), 0)
    assert store.received < 0.02 * 64 * 128 * crop_bytes
    assert not storage.files(f"{folder}/features") and "wild_features" not in share(0)


def test_four_workers_read_less_than_twice_what_they_train_on(
    store, large, ray_head, tiny_config, tmp_path
):
    code = """
import pickle, sys, ray
from cluster.shelves import new_shelf
from cluster.streaming import BlockLoader
ray.init()
feed = pickle.load(sys.stdin.buffer)
shelves = [new_shelf(feed, 32) for _ in range(2)]
loaders = [BlockLoader(feed, rank, 128, shelves).loader for rank in range(4)]
blocks = [[loader.block(range(at, at + 32)) for loader in loaders] for at in range(0, 128, 32)]
open(sys.argv[1], "wb").write(pickle.dumps(blocks[-1][3]))
"""
    folder, crop_bytes = large
    sizes = {"batch.wild": 16, "batch.normal": 4, "workers": 4, "cached_rows": 100}
    plan = Plan.of(
        tiny_config({"wild": folder, "normal": folder} | sizes), RunFolder(str(tmp_path))
    )
    feed = build_feed(plan, in_process, print)
    store.received = 0
    command = [sys.executable, "-c", code, tmp_path / "block"]
    subprocess.run(command, input=pickle.dumps(feed), env=ray_head, cwd=ROOT, check=True)
    assert 1 <= store.received / (128 * 20 * crop_bytes) < 2
    block = pickle.loads((tmp_path / "block").read_bytes())
    np.testing.assert_equal(block, Loader(feed, 3).block(range(96, 128)))
