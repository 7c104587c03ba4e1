"""What only a GPU can show. The comparisons in test_operators.py run there too."""

import pytest
import torch

from stylefnm_core.ops import epilogue, fir, kernel_status, reference

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_gpu")]


def layer(x):
    """Runs all three kernels."""
    x = x.detach().requires_grad_()
    y = epilogue(fir(x, up=2, pad=(2, 1), gain=4))
    return y.detach(), torch.autograd.grad(y.square().sum(), x)[0]


def assert_as_on_cpu(results, x):
    expected = layer(x.cpu())
    torch.testing.assert_close(results, expected, check_device=False, rtol=1e-4, atol=1e-4)


def test_the_kernels_are_in_use():
    assert kernel_status("cuda") == "CUDA kernels"


def test_a_cuda_graph_replays_the_kernels():
    """A capture records one side stream, so this also shows that the current stream is used."""
    x = torch.randn(2, 16, 9, 9, device="cuda")
    layer(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = layer(x)
    x.normal_()
    graph.replay()
    assert_as_on_cpu(results, x)


def test_a_gpu_that_is_not_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = torch.randn(2, 16, 9, 9, device="cuda:1")
    assert_as_on_cpu(layer(x), x)
    assert torch.cuda.current_device() == 0


def test_offsets_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs 20 GiB of free GPU memory")
    x = torch.randn(130, 256, 256, 256, dtype=torch.float16, device="cuda").permute(0, 3, 1, 2)
    assert x[:-1].numel() > 2**31
    last = x[-1:]
    close = {"rtol": 2e-3, "atol": 2e-3}
    torch.testing.assert_close(fir(x, pad=(2, 1))[-1:], reference.fir(last, pad=(2, 1)), **close)
    y = epilogue(x.requires_grad_())
    torch.testing.assert_close(y[-1:], reference.epilogue(last), **close)
    (grad,) = torch.autograd.grad(y, x, x.detach())
    expected = torch.where(last > 0, last, 0.2 * last) * 2**0.5
    torch.testing.assert_close(grad[-1:], expected, **close)
