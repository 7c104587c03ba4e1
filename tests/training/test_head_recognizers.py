import numpy as np
import pytest
import torch

from stylefnm_core.data.heads import Cast, render, test_shots
from stylefnm_core.experts import load_expert
from stylefnm_core.faces.templates import align
from stylefnm_core.training import head_recognizers
from stylefnm_core.training.head_recognizers import (
    FEATURES,
    JUDGE_YAW,
    TEMPLATE,
    train_head_recognizer,
)


def opened(weights, folder):
    (folder / "recognizer.onnx").write_bytes(weights)
    return load_expert(str(folder / "recognizer.onnx"))


def test_the_seed_alone_decides_the_file():
    first = train_head_recognizer("expert", seed=1, steps=2)
    torch.rand(1)
    assert train_head_recognizer("expert", seed=1, steps=2) == first
    assert train_head_recognizer("expert", seed=2, steps=2) != first


def test_the_file_computes_what_the_network_did(tmp_path):
    network = head_recognizers._network(np.random.default_rng(0))
    crops = torch.rand(5, 3, 48, 48, generator=torch.Generator().manual_seed(0)) * 2 - 1
    network(crops)  # moves the running statistics off their defaults
    expert = opened(head_recognizers._exported(network), tmp_path)
    assert (expert.template, expert.size) == (TEMPLATE, FEATURES)
    torch.testing.assert_close(expert(crops), torch.nn.functional.normalize(network.eval()(crops)))


@pytest.mark.parametrize(("role", "cast"), [("expert", Cast.EXPERT), ("judge", Cast.JUDGE)])
def test_each_sees_its_own_people_and_only_the_expert_sees_profiles(role, cast, monkeypatch):
    seen, calls = [], []
    monkeypatch.setattr(head_recognizers, "render", lambda shot: seen.append(shot) or render(shot))
    train_head_recognizer(role, seed=0, steps=1, progress=lambda *call: calls.append(call))
    assert {shot.cast for shot in seen} == {cast}
    assert (max(abs(shot.yaw) for shot in seen) <= JUDGE_YAW) == (role == "judge")
    assert calls == [(done + 1, len(calls)) for done in range(len(calls))]


@pytest.mark.slow
@pytest.mark.parametrize(("role", "least", "most"), [("expert", 0.8, 1), ("judge", 0, 0.3)])
def test_rank_1_on_unseen_people(role, least, most, tmp_path):
    recognizer = opened(train_head_recognizer(role, seed=0), tmp_path)
    plans = [test_shots(person, seed=0) for person in range(100)]
    crops = np.array([[align(*render(shot), TEMPLATE) for shot in plan] for plan in plans])
    gallery, *probes = (recognizer.embed(view) for view in crops.swapaxes(0, 1))
    rank_1 = {
        shot.yaw: np.mean((probe @ gallery.T).argmax(1) == np.arange(100))
        for shot, probe in zip(plans[0][1:], probes, strict=True)
    }
    assert rank_1[0] >= 0.95
    assert least <= (rank_1[-90] + rank_1[90]) / 2 <= most
