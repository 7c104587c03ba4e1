"""Every backend against the reference, which runs in float64 on the CPU."""

import itertools
import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from stylefnm_core.ops import dispatch, eager, epilogue, fir, reference

# Allowed error as a share of the largest value: a few roundings of the type.
TOLERANCE = {torch.float64: 1e-12, torch.float32: 2e-6, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
each_dtype = pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
OPERANDS = ("scale", "noise", "bias")
SUBSETS = [names for count in range(4) for names in itertools.combinations(OPERANDS, count)]
RATES = list(itertools.product((1, 2), (1, 2)))

# Scalar and vector channels; ragged lanes, tiles, chunks and strips; a single pixel.
SHAPES = [
    (2, 3, 5, 7),
    (1, 1, 47, 45),
    (3, 24, 9, 4),
    (2, 37, 11, 7),
    (2, 264, 5, 13),
    (2, 8, 1, 1),
]


def misaligned(x):
    """Channels-last, but one element into its storage."""
    batch, channels, height, width = x.shape
    flat = torch.cat([x.new_zeros(1), x.permute(0, 2, 3, 1).flatten()])[1:]
    return flat.view(batch, height, width, channels).permute(0, 3, 1, 2)


LAYOUTS = [
    lambda x: x.contiguous(memory_format=torch.channels_last),
    torch.Tensor.contiguous,
    lambda x: x.repeat_interleave(2, dim=3)[..., ::2],
    misaligned,
]


def coarse(*shape):
    """Multiples of 1/8: exact in every type, so that all agree on which side of a kink they are."""
    return torch.randint(-16, 17, shape).double() / 8


def operands_for(shape, names=OPERANDS, shared_noise=False):
    batch, channels, height, width = shape
    operands = {
        "scale": coarse(channels, batch).T,
        "noise": coarse(1 if shared_noise else batch, 1, height, width),
        "bias": coarse(channels) + 1 / 128,  # keeps the sum off zero
    }
    return {"x": coarse(*shape)} | {name: operands[name] for name in names}


def derivatives(operator, tensors, settings, layout):
    """The output, its gradients, and the gradients of a weighted sum of those."""
    generator = torch.Generator().manual_seed(1)

    def weights(like):
        values = (torch.randint(-16, 17, like.shape, generator=generator) / 8).to(like)
        return layout(values) if values.ndim == 4 else values

    leaves = {name: tensor.detach().requires_grad_() for name, tensor in tensors.items()}
    y = operator(**leaves, **settings)
    inputs, grad = list(leaves.values()), weights(y).requires_grad_()
    first = torch.autograd.grad(y, inputs, grad, create_graph=True)
    second = torch.autograd.grad(
        first, [grad, *inputs], [weights(each) for each in first], materialize_grads=True
    )
    return [y, *first, *second]


def compare(operator, tensors, settings, device, dtype=torch.float32, layout=LAYOUTS[0]):
    wide = torch.promote_types(dtype, torch.float32)
    given = {name: tensor.to(device, wide) for name, tensor in tensors.items()}
    given["x"] = layout(given["x"].to(dtype))
    results = derivatives(operator, given, settings, layout)
    expected = derivatives(getattr(reference, operator.__name__), tensors, settings, LAYOUTS[1])
    assert results[0].dtype == dtype
    assert results[0].is_contiguous(memory_format=torch.channels_last)
    # The kernels keep their sums in float32. Torch's primitives round them to bfloat16.
    rounds = dtype == torch.bfloat16 and dispatch.backend_for(results[0].device) is eager
    for result, truth in zip(results, expected, strict=True):
        allowed = TOLERANCE[dtype if rounds else result.dtype] * max(truth.abs().max().item(), 8)
        torch.testing.assert_close(result.cpu().double(), truth, rtol=0, atol=allowed)


def test_the_reference_epilogue_by_hand():
    y = reference.epilogue(
        torch.tensor([[[[1.0, -4.0, 9.0]]]]),
        scale=torch.tensor([[2.0]]),
        noise=torch.tensor([[[[0.5, 1.0, 0.0]]]]),
        bias=torch.tensor([-1.0]),
        slope=0.25,
        gain=2,
        clamp=10,
    )
    assert y.flatten().tolist() == [3, -4, 10]


def test_the_reference_upsampling_is_bilinear_inside_the_border():
    x = coarse(1, 2, 5, 6)
    bilinear = torch.nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
    y = reference.fir(x, up=2, pad=(2, 1), gain=4)
    torch.testing.assert_close(y[..., 1:-1, 1:-1], bilinear[..., 1:-1, 1:-1])


def test_the_reference_downsampling_by_hand():
    x = torch.zeros(1, 1, 4, 4)
    x[0, 0, 1, 2] = 64
    assert reference.fir(x, down=2, pad=(1, 1)).flatten().tolist() == [3, 9, 1, 3]


@each_dtype
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_epilogue_matches_the_reference(device, dtype, shape):
    for layout in LAYOUTS:
        compare(epilogue, operands_for(shape), {}, device, dtype, layout)


@pytest.mark.parametrize("names", SUBSETS, ids=str)
def test_epilogue_with_any_operands_and_activation(device, names):
    for slope, gain, clamp in itertools.product((0, 0.2, 1), (1, 1.5), (None, 1.3)):
        tensors = operands_for((3, 8, 3, 5), names, shared_noise=clamp is None)
        compare(epilogue, tensors, {"slope": slope, "gain": gain, "clamp": clamp}, device)


@each_dtype
@pytest.mark.parametrize("clamp", [0.7, 1.3])
def test_a_clamp_that_the_type_cannot_hold_still_stops_the_gradient(device, dtype, clamp):
    x = torch.tensor([[[[-9, 0.25, 9]]]], dtype=dtype, device=device, requires_grad=True)
    epilogue(x, gain=1, clamp=clamp).sum().backward()
    assert x.grad.flatten().tolist() == [0, 1, 0]


@each_dtype
def test_nan_survives_the_clamp(device, dtype):
    x = torch.full((1, 8, 2, 2), math.nan, dtype=dtype, device=device)
    assert epilogue(x, clamp=256).isnan().all()


def test_half_precision_is_computed_in_float32(device):
    x = torch.full((1, 8, 2, 2), 60000, dtype=torch.float16, device=device)
    scale, bias = torch.full((1, 8), 2.0, device=device), torch.full((8,), -119999.0, device=device)
    assert (epilogue(x, scale=scale, bias=bias, gain=1) == 1).all()


@each_dtype
@pytest.mark.parametrize(("up", "down"), RATES)
def test_fir_matches_the_reference(device, dtype, up, down):
    for shape, layout in zip(SHAPES, itertools.cycle(LAYOUTS)):
        settings = {"up": up, "down": down, "pad": (2, 1), "gain": 3}
        compare(fir, {"x": coarse(*shape)}, settings, device, dtype, layout)


@pytest.mark.parametrize(("up", "down"), RATES)
def test_fir_with_any_padding(device, up, down):
    for pad in itertools.product((-1, 0, 1, 2, 3, 6), repeat=2):
        for size in [(6, 9), (8, 8), (7, 7)]:
            compare(fir, {"x": coarse(1, 4, *size)}, {"up": up, "down": down, "pad": pad}, device)


@pytest.mark.parametrize("frozen", [None, "x", *OPERANDS])
def test_epilogue_gradcheck(device, frozen):
    tensors = operands_for((2, 3, 2, 3), shared_noise=frozen == "bias")
    inputs = [value.to(device).requires_grad_(name != frozen) for name, value in tensors.items()]

    def function(x, scale, noise, bias):
        return epilogue(x, scale=scale, noise=noise, bias=bias, clamp=2.0)

    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)


@pytest.mark.parametrize(("up", "down"), RATES)
def test_fir_gradcheck(device, up, down):
    def function(x):
        return fir(x, up=up, down=down, pad=(2, 1), gain=4)

    x = coarse(1, 2, 3, 4).to(device).requires_grad_()
    assert gradcheck(function, x)
    assert gradgradcheck(function, x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_changes_nothing(device, dtype):
    with torch.autocast(device, dtype):
        for given in (dtype, torch.float32):
            compare(epilogue, operands_for((2, 8, 5, 3)), {}, device, given)
            compare(fir, {"x": coarse(2, 8, 5, 3)}, {"pad": (1, 1), "gain": 1.1}, device, given)


def test_inputs_and_incoming_gradients_are_left_alone(device):
    for slope in (0.2, 1):
        x, grad = (LAYOUTS[0](torch.randn(2, 4, 3, 3, device=device)) for _ in range(2))
        before = x.clone(), grad.clone()
        epilogue(x.requires_grad_(), slope=slope).backward(grad)
        torch.testing.assert_close((x, grad), before, rtol=0, atol=0)


def test_an_empty_batch(device):
    x = torch.zeros(0, 4, 3, 3, device=device)
    bias = torch.ones(4, device=device, requires_grad=True)
    y = fir(epilogue(x, bias=bias), up=2, pad=(2, 1))
    y.sum().backward()
    assert y.shape == (0, 4, 6, 6)
    assert not bias.grad.any()


def test_an_exported_graph_holds_only_torch_operators(device):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return epilogue(fir(x, up=2, pad=(2, 1), gain=4), clamp=1.0)

    example, x = torch.randn(2, 2, 4, 3, 3, device=device)
    exported = torch.export.export(Layer(), (example,)).module()
    torch.testing.assert_close(exported(x), Layer()(x), rtol=0, atol=2e-3)  # cuDNN may use TF32


@pytest.mark.parametrize(
    ("operator", "arguments", "message"),
    [
        (epilogue, {"scale": torch.ones(1, 3)}, r"scale of shape \(2, 3\)"),
        (epilogue, {"noise": torch.ones(2, 3, 2, 2)}, "noise of shape"),
        (epilogue, {"bias": torch.ones(3, device="meta")}, "on cpu"),
        (epilogue, {"gain": -1}, "gain > 0"),
        (epilogue, {"x": torch.ones(2, 3)}, "N, C, H, W"),
        (fir, {"up": 3, "pad": (1, 1)}, "1 or 2"),
        (fir, {"pad": (0, 1)}, "smaller than the filter"),
    ],
)
def test_wrong_arguments_are_refused(operator, arguments, message):
    with pytest.raises(ValueError, match=message):
        operator(**{"x": torch.ones(2, 3, 2, 2)} | arguments)
