"""Whole networks on a GPU: replayed and in half precision, against plain float32."""

import contextlib
import functools
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from benchmarks.networks import expert_file
from benchmarks.plain import plain_expert
from stylefnm_core.experts import load_expert
from stylefnm_core.inference.model import Model
from stylefnm_core.inference.runtimes import OnnxRuntime
from stylefnm_core.inference.torch_runtime import TorchRuntime
from stylefnm_core.models.bundle import Bundle, Lineage
from stylefnm_core.models.methods import new_decoder
from stylefnm_core.ops.recording import record
from tests.runs import assert_alike, last_state, run_loop

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("error:CUDA graphs could not"),
]
on_gpu = functools.partial(run_loop, device="cuda")
STEPS = {"steps": 9, "loss.warmup": 2, "launch": "graphs"}  # each kind of step is replayed


@pytest.fixture(autouse=True)
def true_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def poison(step, share):
    if step == 5:
        share["wild_features"][0, 0] = np.nan


@pytest.mark.parametrize(
    ("changes", "spoil"),
    [({}, None), ({}, poison), ({"loss.form": "wasserstein", "batch.accumulate": 2}, None)],
)
def test_replayed_steps_learn_what_eager_ones_do(tiny_config, tmp_path, changes, spoil):
    eager = on_gpu(tiny_config(STEPS | changes | {"launch": "eager"}), tmp_path / "a", spoil=spoil)
    replayed = on_gpu(tiny_config(STEPS | changes), tmp_path / "b", spoil=spoil)
    assert_alike(tmp_path / "a", tmp_path / "b")
    assert (last_state(tmp_path / "b")["skipped"] > 0) == bool(spoil)
    for name in ("loss/generator", "loss/critics", "loss/path_length"):
        assert replayed[-1].scalars[name] == pytest.approx(eager[-1].scalars[name], rel=1e-3)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_each_method_replays_what_it_launches(method_config, tmp_path, precision):
    eager, replayed = (
        on_gpu(method_config(STEPS | {"launch": it, "precision": precision}), tmp_path / it)[-1]
        for it in ("eager", "graphs")
    )
    assert not replayed.scalars["skipped_updates"]
    for name in ("loss/pixel", "loss/identity"):
        assert replayed.scalars[name] == pytest.approx(eager.scalars[name], rel=0.02)


def test_a_restart_changes_only_rounding(tiny_config, tmp_path):
    on_gpu(tiny_config(STEPS), tmp_path / "whole")
    for steps in (5, 9):
        on_gpu(tiny_config(STEPS | {"steps": steps}), tmp_path / "staged")
    assert_alike(tmp_path / "whole", tmp_path / "staged")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_replays_in_half_precision_follow_float32(tiny_config, tmp_path, precision):
    first, second = (
        on_gpu(tiny_config(STEPS | {"precision": each}), tmp_path / each)[-1].scalars
        for each in ("fp32", precision)
    )
    for name in ("pixel", "identity", "critics", "path_length"):
        assert second[f"loss/{name}"] == pytest.approx(first[f"loss/{name}"], rel=0.1)
    assert second["loss/pixel"] != first["loss/pixel"]


@pytest.fixture(scope="module")
def deepspeed_engine(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        own = {"LOCAL_RANK": "0", "RANK": "0", "WORLD_SIZE": "1", "NCCL_SOCKET_IFNAME": "lo"}
        for name, value in own.items():
            patch.setenv(name, value)
        pytest.importorskip("deepspeed")
        from cluster.deepspeed_engine import DeepSpeedEngine

        meeting = f"file://{tmp_path_factory.mktemp('nccl')}/meet"
        torch.distributed.init_process_group("nccl", meeting, rank=0, world_size=1)
        stack.callback(torch.distributed.destroy_process_group)
        yield DeepSpeedEngine


@pytest.mark.parametrize("zero", [0, 1, 2])
def test_deepspeed_takes_replayed_gradients(tiny_config, tmp_path, deepspeed_engine, zero):
    changes = STEPS | {"batch.accumulate": 2}
    on_gpu(tiny_config(changes | {"launch": "eager"}), tmp_path / "plain")
    for steps in (4, 9):
        config = tiny_config(changes | {"backend": "ray", "zero": zero, "steps": steps})
        on_gpu(config, tmp_path / "zero", engine=functools.partial(deepspeed_engine, config))
    assert_alike(tmp_path / "plain", tmp_path / "zero")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_folded_resnet_has_the_plain_ones_features_and_gradient(dtype):
    torch.manual_seed(0)
    x, results = torch.rand(2, 3, 224, 224, device="cuda", requires_grad=True), []
    for expert in (expert_file("vggface2").in_torch(), plain_expert(expert_file("vggface2"))):
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            features = expert.cuda()(x)
        results.append((features, torch.autograd.grad(1e3 * features[:, ::2].sum(), x)[0]))
    tolerances = (1e-4, 1e-2) if dtype == torch.float32 else (0.02, 0.5)
    for ours, plain, tolerance in zip(*results, tolerances, strict=True):
        assert (ours - plain).norm() < tolerance * plain.norm()


def runtimes(config, folder, brightness=1.0):
    torch.manual_seed(0)
    experts = (load_expert(config.experts[0]),)
    decoder = new_decoder(config, experts).requires_grad_(False)
    for layer in decoder.to_rgb:
        layer.weight.normal_(std=0.2)
    for conv in decoder.convs:
        conv.style.bias.fill_(brightness)
    Bundle(config, decoder, experts, Lineage()).save(str(folder))
    model = Model.open(str(folder))
    return OnnxRuntime(model, 1), TorchRuntime(model, "cuda")


def test_any_batch_from_any_thread_is_drawn_as_on_a_cpu(tiny_config, tmp_path):
    cpu, gpu = runtimes(tiny_config({"decoder.spread": 1}), tmp_path)
    crops = np.random.default_rng(0).integers(0, 256, (70, 48, 48, 3), np.uint8)
    features = cpu.experts[0].embed(crops)
    images = cpu.decode(features).astype(int)
    assert images.std(axis=0).mean() > 2

    def check(count):
        assert gpu.experts[0].embed(crops[-count:]) == pytest.approx(features[-count:], abs=5e-3)
        assert abs(gpu.decode(features[-count:]) - images[-count:]).max() <= 1

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, [1, 3, 70, 4, 64, 1, 33]))
    assert gpu.decode._recorded.keys() == gpu.experts[0].embed._recorded.keys() == {1, 4, 8, 64}


def test_what_overflows_float16_is_drawn_in_float32(tiny_config, tmp_path):
    cpu, gpu = runtimes(tiny_config(), tmp_path, brightness=1e7)
    features = np.random.default_rng(0).standard_normal((2, cpu.experts[0].size), np.float32)
    with pytest.warns(UserWarning, match="float16 is too coarse"):
        assert abs(gpu.decode(features).astype(int) - cpu.decode(features)).max() <= 1


def test_work_that_needs_the_host_is_not_recorded():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        device, pool = torch.device("cuda"), torch.cuda.graph_pool_handle()
        assert record(lambda _: torch.ones(3).to(device), device, pool) is None
    assert "launched one by one" in str(caught[-1].message)
    assert torch.ones(3, device=device).sum() == 3
