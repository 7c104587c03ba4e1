import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from stylefnm_core.errors import UserError
from stylefnm_core.models.weights import under
from stylefnm_core.training.checkpoints import final_bundle
from stylefnm_core.training.engine import FIRST_LOSS_SCALE
from stylefnm_core.training.loop import Diverged
from stylefnm_core.training.plan import Plan
from stylefnm_core.training.run_folder import RunFolder
from tests.runs import assert_alike, assert_identical, last_state, run_loop


def poison(*steps):
    def spoil(step, share):
        if step in steps:
            share["wild_features"][0, 0] = np.nan

    return spoil


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"loss.form": "wasserstein", "adam.beta1": 0.5, "batch.accumulate": 2},
        {"precision": "fp16"},
        {"precision": "bf16"},
    ],
)
def test_a_restart_changes_no_bit(tiny_config, tmp_path, changes):
    run_loop(tiny_config(changes), tmp_path / "whole")
    for steps in (1, 3, 6):  # the first ends before the critics have any moments
        run_loop(tiny_config(changes | {"steps": steps}), tmp_path / "staged")
    assert_identical(tmp_path / "whole", tmp_path / "staged")
    assert last_state(tmp_path / "whole")["running/path_length"] > 0


@pytest.mark.parametrize("changes", [{}, {"precision": "fp16", "batch.accumulate": 2}])
def test_a_restart_of_any_method_changes_no_bit(method_config, tmp_path, changes):
    run_loop(method_config(changes), tmp_path / "whole")
    for steps in (1, 3, 6):
        run_loop(method_config(changes | {"steps": steps}), tmp_path / "staged")
    assert_identical(tmp_path / "whole", tmp_path / "staged")
    assert last_state(tmp_path / "whole")["adam/critics/step"] > 0


def test_no_method_depends_on_how_its_batch_is_divided(method_config, tmp_path):
    changes, results = {"loss.warmup": 0, "steps": 1, "adam.rate": 0}, []
    for pieces in (1, 2):
        out = tmp_path / str(pieces)
        (report,) = run_loop(method_config(changes | {"batch.accumulate": pieces}), out)
        losses = {name: value for name, value in report.scalars.items() if "loss/" in name}
        state = last_state(out)
        moments = [state[name].flatten() for name in sorted(state) if "/exp_avg/" in name]
        results.append((losses, torch.cat(moments)))
    (losses, whole), (divided_losses, divided) = results
    assert divided_losses == pytest.approx(losses, rel=1e-4, abs=1e-6)
    assert (divided - whole).norm() < 2e-3 * whole.norm()


def test_players_of_one_backward_pass_share_the_least_loss_scale(method_configs, tmp_path):
    config = method_configs["pim"]({"precision": "fp16", "loss.warmup": 0, "loss.domain": 1e6})
    run_loop(replace(config, steps=3), tmp_path)
    state = last_state(tmp_path)
    scales = {state[f"adam/{name}/loss_scale"].item() for name in ("decoder", "domain", "anchors")}
    assert scales == {FIRST_LOSS_SCALE / 8}  # the anchors' own gradient never overflowed


def test_another_seed_learns_something_else(tiny_config, tmp_path):
    for seed in (0, 1):
        run_loop(tiny_config({"seed": seed, "steps": 2}), tmp_path / str(seed))
    with pytest.raises(AssertionError):
        assert_alike(tmp_path / "0", tmp_path / "1")


@pytest.mark.parametrize("form", ["logistic", "wasserstein"])
def test_micro_batches_do_not_change_what_is_learned(tiny_config, tmp_path, form):
    for pieces in (1, 4):
        run_loop(
            tiny_config({"batch.accumulate": pieces, "loss.form": form}), tmp_path / str(pieces)
        )
    # Wasserstein runs agree to 2e-7 on some seeds and part by 7e-5 on others, probably where
    # rounding takes an activation across a ReLU's kink.
    slack = {"weights": 2e-4, "moments": 0.04} if form == "wasserstein" else {}
    assert_alike(tmp_path / "1", tmp_path / "4", **slack)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_float32(tiny_config, tmp_path, precision):
    first, second = (
        run_loop(tiny_config({"precision": p, "steps": 3}), tmp_path / p)[-1].scalars
        for p in ("fp32", precision)
    )
    for name in ("pixel", "identity", "critics", "penalty", "path_length"):
        assert second[f"loss/{name}"] == pytest.approx(first[f"loss/{name}"], rel=0.1)
    assert second["loss/pixel"] != first["loss/pixel"]


def test_the_average_has_the_stated_half_life(tiny_config, tmp_path):
    config = {"average": 0.1, "checkpoint_every": 1, "steps": 4}
    run_loop(tiny_config(config | {"steps": 3}), tmp_path)
    before = last_state(tmp_path)
    run_loop(tiny_config(config), tmp_path)
    after, kept = last_state(tmp_path), 0.5**10
    expected = (
        kept * before["weights/average/constant"] + (1 - kept) * after["weights/decoder/constant"]
    )
    torch.testing.assert_close(after["weights/average/constant"], expected, rtol=0, atol=5e-7)
    assert not after["weights/average/constant"].equal(after["weights/decoder/constant"])
    assert RunFolder(str(tmp_path)).saved_steps() == [3, 4]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_non_finite_step_changes_no_weight_or_moment(tiny_config, tmp_path, precision):
    changes = {"precision": precision, "loss.form": "wasserstein", "loss.penalty": 0}
    run_loop(tiny_config(changes | {"steps": 4}), tmp_path)
    before = last_state(tmp_path)
    run_loop(tiny_config(changes | {"steps": 5}), tmp_path, spoil=poison(4))
    after = last_state(tmp_path)
    assert after["skipped"] - before["skipped"] == 3
    if precision == "fp16":
        scale = "adam/decoder/loss_scale"
        assert after[scale] == before[scale] / 4 < FIRST_LOSS_SCALE
    for name, tensor in before.items():
        if not any(word in name for word in ("clock", "skipped", "average", "loss_scale")):
            assert after[name].equal(tensor), name


@pytest.mark.parametrize(
    ("changes", "spoil"), [({}, poison(*range(40))), ({"loss.identity": 3e38}, None)]
)
def test_a_run_that_stays_non_finite_ends_without_saving(tiny_config, tmp_path, changes, spoil):
    with pytest.raises(Diverged, match=r"Lower --adam\.rate"):
        run_loop(tiny_config(changes | {"steps": 40}), tmp_path, spoil=spoil)
    assert RunFolder(str(tmp_path)).saved_steps() == []


def test_a_half_written_checkpoint_is_passed_over_and_a_damaged_one_named(
    tiny_config, tmp_path, capsys
):
    run_loop(tiny_config(), tmp_path / "whole")
    run_loop(tiny_config({"steps": 4, "checkpoint_every": 2}), tmp_path / "killed")
    (tmp_path / "killed/checkpoints/00000004/checkpoint.json").unlink()
    run_loop(tiny_config(), tmp_path / "killed")
    assert_identical(tmp_path / "whole", tmp_path / "killed")
    (tmp_path / "killed/checkpoints/00000006/weights.safetensors").write_bytes(b"")
    run_loop(tiny_config(), tmp_path / "killed")
    assert re.search(r"00000006 is damaged.*Going on from step 2", capsys.readouterr().err)
    assert_identical(tmp_path / "whole", tmp_path / "killed")
    for index in tmp_path.glob("killed/checkpoints/*/checkpoint.json"):
        index.write_text("{")
    with pytest.raises(UserError, match=r"00000006 is damaged.*No earlier one is whole"):
        run_loop(tiny_config({"steps": 7}), tmp_path / "killed")


@pytest.mark.parametrize("parent", ["model", "checkpoints/00000006"])
def test_init_starts_a_new_run_from_the_weights(tiny_config, tmp_path, parent):
    from stylefnm_core.data.prepare import PrepareOptions, prepare

    run_loop(tiny_config(), tmp_path / "old")
    old = final_bundle(Plan.of(tiny_config(), RunFolder(str(tmp_path / "old"))))
    old.save(str(tmp_path / "old/model"))
    others = str(tmp_path / "others")
    prepare("heads", "4", others, PrepareOptions(seed=1, photos=1, test_people=0, validation=0))
    changes = {"init": str(tmp_path / "old" / parent), "wild": others, "normal": others}
    config = tiny_config(changes | {"seed": 5, "steps": 1, "adam.rate": 0})
    run_loop(config, tmp_path / "new")
    before, after = last_state(tmp_path / "old"), last_state(tmp_path / "new")
    source = "weights/average/" if parent == "model" else "weights/decoder/"
    torch.testing.assert_close(under("weights/decoder/", after), under(source, before))
    critic = "weights/critics/critics.face.stem.weight"
    assert after[critic].equal(before[critic]) == (parent != "model")
    assert after["clock"] == 1 and after["adam/critics/step"] == 2  # no warm-up
    people = Plan.of(config, RunFolder(str(tmp_path / "new"))).lineage.people
    assert set(people) > set(old.lineage.people) and len(people) == len(old.lineage.people) + 4
    with pytest.raises(UserError, match=r"decoder\.latent 16, not 8"):
        run_loop(tiny_config(changes | {"decoder.latent": 8}), tmp_path / "other")


def test_faces_encoded_as_they_are_drawn_teach_what_cached_ones_do(tiny_config, tmp_path):
    run_loop(tiny_config(), tmp_path / "cached")
    for steps in (3, 6):
        run_loop(tiny_config({"cached_rows": 0, "steps": steps}), tmp_path / "drawn")
    assert_alike(tmp_path / "cached", tmp_path / "drawn")
