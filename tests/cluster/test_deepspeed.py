"""Two real DeepSpeed workers over gloo, against one process of plain torch."""

import functools
import os

import numpy as np
import pytest
import torch
import torch.multiprocessing

from tests.runs import assert_alike, assert_identical, last_state, run_loop

pytestmark = pytest.mark.slow
STAGES = (0, 1, 2)
VARIANTS = {
    "logistic": {},
    "wasserstein": {"loss.form": "wasserstein", "adam.beta1": 0.5, "batch.accumulate": 2},
    "fp16": {"precision": "fp16", "steps": 3},
}


def poison(row):
    def spoil(step, share):
        if step == 2:
            share["wild_features"][row, 0] = np.nan

    return spoil


def worker(rank, folder, runs):
    os.environ.update(
        DS_ACCELERATOR="cpu",
        GLOO_SOCKET_IFNAME="lo",
        LOCAL_RANK=str(rank),
        RANK=str(rank),
        WORLD_SIZE="2",
    )
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    from cluster.deepspeed_engine import DeepSpeedEngine

    for name, config in runs:
        spoil = poison(-1) if rank == 1 and name.startswith("poisoned") else None
        engine = functools.partial(DeepSpeedEngine, config)
        run_loop(config, folder / name, rank=rank, engine=engine, spoil=spoil)
        torch.distributed.barrier()
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tiny_config, method_configs, tmp_path_factory):
    """Every run, made by one pair of processes. A name that comes twice is a restart."""
    folder, runs = tmp_path_factory.mktemp("deepspeed"), []
    for name, changes in VARIANTS.items():
        run_loop(tiny_config(changes), folder / name)
    run_loop(tiny_config(), folder / "poisoned", spoil=poison(-1))
    for zero in STAGES:
        two = {"backend": "ray", "workers": 2, "zero": zero}
        run_loop(tiny_config({"steps": 2}), folder / f"moved-{zero}")
        runs += [(f"{name}-{zero}", tiny_config(two | each)) for name, each in VARIANTS.items()]
        runs += [(f"poisoned-{zero}", tiny_config(two))]
        runs += [(f"moved-{zero}", tiny_config(two | {"steps": 4}))]
        for steps in (1, 3, 6):
            staged = two | VARIANTS["wasserstein"] | {"steps": steps}
            runs.append((f"restarted-{zero}", tiny_config(staged)))
    threads = torch.get_num_threads()
    for method, config in method_configs.items():
        # In the workers' pieces and threads: other rounding takes some activation across a kink.
        torch.set_num_threads(1)
        run_loop(config({"batch.accumulate": 2}), folder / method)
        torch.set_num_threads(threads)
        for zero in STAGES:
            two = {"backend": "ray", "workers": 2, "zero": zero}
            runs.append((f"{method}-{zero}", config(two)))
        runs += [(f"restarted-{method}", config(two | {"steps": steps})) for steps in (3, 6)]
    torch.multiprocessing.spawn(worker, (folder, runs), nprocs=2)
    return folder


@pytest.mark.parametrize("zero", STAGES)
@pytest.mark.parametrize("form", ["logistic", "wasserstein"])
def test_two_workers_match_plain_torch_with_penalty_steps(folder, form, zero):
    assert_alike(folder / form, folder / f"{form}-{zero}")
    state = last_state(folder / f"{form}-{zero}")
    assert (state["adam/decoder/step"], state["adam/critics/step"]) == (6 + 2, 5 + 2)


@pytest.mark.parametrize("method", ["stylefnm", "fnm", "pim"])
def test_each_method_learns_the_same_on_two_workers_and_restarts_exactly(folder, method):
    for zero in STAGES:
        assert_alike(folder / method, folder / f"{method}-{zero}")
    assert_identical(folder / f"{method}-{STAGES[-1]}", folder / f"restarted-{method}")


@pytest.mark.parametrize("zero", STAGES)
def test_the_loss_scale_is_taken_out_again(folder, zero):
    name = "adam/decoder/exp_avg_sq/constant"
    ours, plain = (last_state(folder / run)[name].sum().item() for run in (f"fp16-{zero}", "fp16"))
    assert ours == pytest.approx(plain, rel=0.1)


@pytest.mark.parametrize("zero", STAGES)
def test_a_restart_changes_no_bit(folder, zero):
    assert_identical(folder / f"wasserstein-{zero}", folder / f"restarted-{zero}")


@pytest.mark.parametrize("zero", STAGES)
def test_a_checkpoint_moves_between_worker_counts_and_backends(folder, tiny_config, zero):
    run_loop(tiny_config(), folder / f"moved-{zero}")
    assert_alike(folder / "logistic", folder / f"moved-{zero}")


@pytest.mark.parametrize("zero", STAGES)
def test_all_workers_skip_a_step_that_is_non_finite_on_one(folder, zero):
    assert_alike(folder / "poisoned", folder / f"poisoned-{zero}")
    assert last_state(folder / f"poisoned-{zero}")["skipped"] == 3
