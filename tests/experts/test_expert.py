import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from stylefnm_core.errors import UserError
from stylefnm_core.experts import Expert, load_expert, open_expert

CROPS = np.random.default_rng(0).integers(0, 256, (7, 16, 16, 3), np.uint8)
BATCH = torch.tensor(CROPS).permute(0, 3, 1, 2) / 127.5 - 1


def by_hand(network):
    pixels = (CROPS[..., ::-1] - np.float32([100, 120, 140])) / np.float32([50, 60, 70])
    return F.normalize(network(torch.tensor(pixels).permute(0, 3, 1, 2))).detach()


@pytest.fixture
def expert(tiny, export, stamped_file):
    return load_expert(stamped_file(export(tiny)))


class FixedBatch(nn.Sequential):
    def forward(self, x):
        return super().forward(x).view(self.batch, 2, 4).flatten(1)


class ColourLast(nn.Sequential):
    def forward(self, x):
        return super().forward(x.permute(0, 3, 1, 2))


@pytest.mark.parametrize("kind", ["any batch", "batch of 1", "batch of 2", "colour last"])
def test_both_routes_apply_the_preprocessing(tiny, export, stamped_file, kind):
    if kind.startswith("batch of"):
        fixed = FixedBatch(tiny)
        fixed.batch = int(kind[-1])
        model = export(fixed, (fixed.batch, 3, 16, 16), any_batch=False)
    else:
        model = export(tiny) if kind == "any batch" else export(ColourLast(tiny), (1, 16, 16, 3))
    expert = load_expert(stamped_file(model))
    torch.testing.assert_close(expert(BATCH), by_hand(tiny))
    torch.testing.assert_close(torch.tensor(expert.embed(CROPS)), by_hand(tiny))
    assert expert.embed(CROPS[:0]).shape == (0, expert.size) == (0, 8)


def test_it_stays_frozen_inside_a_model_that_trains(expert):
    owner = nn.Sequential(expert).train()
    assert not expert.training and not list(owner.parameters()) and not owner.state_dict()


def test_autocast_gives_float32_features_and_nearly_the_same_gradient(expert):
    x = BATCH.clone().requires_grad_()
    with torch.autocast("cpu"):
        features = expert(x)
        np.testing.assert_array_equal(expert.embed(CROPS).dtype, np.float32)
    assert features.dtype == torch.float32
    rough, exact = (torch.autograd.grad(y.sum(), x)[0].flatten() for y in (features, expert(x)))
    assert F.cosine_similarity(rough, exact, dim=0) > 0.99


def test_it_pickles_after_use(expert):
    features = expert.embed(CROPS)
    copy = pickle.loads(pickle.dumps(expert))
    np.testing.assert_array_equal(copy.embed(CROPS), features)
    assert torch.equal(copy(BATCH), expert(BATCH))


def test_the_key_follows_what_changes_the_features(tiny, export, preprocessing):
    def key(**changes):
        weights = export(tiny).SerializeToString()
        return Expert("net", weights, dataclasses.replace(preprocessing, **changes)).key

    first = key()
    assert first == key(licence="MIT") != key(channels="rgb")
    tiny[0].bias.data += 1
    assert key() != first


def test_a_saved_expert_reopens_without_its_source_and_checks_its_hash(expert, tmp_path):
    folder = str(tmp_path / "bundle")
    record = json.loads(json.dumps(expert.save(folder)))
    (tmp_path / "net.onnx").unlink()
    reopened = open_expert(record, folder)
    assert (reopened.name, reopened.key) == (expert.name, expert.key)
    with pytest.raises(UserError, match="damaged"):
        open_expert(record | {"sha256": "../net"}, folder)
    (copy,) = Path(folder).iterdir()
    copy.write_bytes(copy.read_bytes() + b"\0")
    with pytest.raises(UserError, match="hash differs"):
        open_expert(record, folder)
    copy.unlink()
    with pytest.raises(UserError, match="is missing"):
        open_expert(record, folder)


@pytest.mark.parametrize(("name", "copies"), [("sface", 0), ("mobilefacenet", 1)])
def test_only_networks_off_the_hub_are_copied(shared, tmp_path, name, copies):
    expert = load_expert(name)
    record = expert.save(str(tmp_path))
    assert len(list(tmp_path.iterdir())) == copies
    assert open_expert(record, str(tmp_path)).key == expert.key
