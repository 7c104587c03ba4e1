"""Starting points. Every field of one can be overridden."""

from collections.abc import Callable
from dataclasses import replace

from stylefnm_core.config.fields import (
    AdamConfig,
    BatchConfig,
    Config,
    CriticConfig,
    DecoderConfig,
    LossConfig,
)
from stylefnm_core.errors import unknown

# Stand-ins for paths: a run that names one of them makes it.
DEMO_HEADS, DEMO_EXPERT, DEMO_JUDGE = "demo:heads", "demo:expert", "demo:judge"


def paper() -> Config:
    """The paper's sizes, λs and optimizer, with the VGGFace2 expert. For GPUs."""
    return Config()


def small() -> Config:
    """128 px with the SFace expert, sized to learn real faces on two CPU cores."""
    return Config(
        experts=("sface",),
        steps=2000,
        average=100,
        batch=BatchConfig(wild=8, normal=4),
        decoder=DecoderConfig(
            widths=(128, 128, 96, 64, 32, 12),
            latent=128,
            mapping_layers=2,
            mapping_rate=1.0,
            spread=0.05,
            canvas=128,
            clamp=None,
        ),
        critics=CriticConfig(widths=(16, 32, 48, 64, 64)),
        loss=LossConfig(
            identity=4,  # these two are the winner of tune_spaces/small_grid.yaml
            pixel=5,
            symmetry=1,
            adversarial=0.7,
            form="logistic",
            critics="mean",
            penalty=1,
            path_length=0.5,
            path_length_every=16,
            warmup=400,
            jitter=0.03,
        ),
        adam=AdamConfig(rate=0.008, beta1=0.8),
        validate_every=250,
        checkpoint_every=250,
    )


def demo() -> Config:
    """64 px on rendered heads, in minutes, with no face data or weights."""
    base = small()
    return replace(
        base,
        wild=(DEMO_HEADS,),
        normal=(DEMO_HEADS,),
        experts=(DEMO_EXPERT,),
        judge=DEMO_JUDGE,
        steps=1400,
        batch=BatchConfig(wild=4, normal=8),
        decoder=replace(base.decoder, widths=(96, 96, 64, 32, 16)),
        critics=CriticConfig(widths=(16, 32, 32, 32)),
        loss=replace(base.loss, identity=1.5, pixel=15, warmup=800, adversarial=0.2),
    )


def generator() -> Config:
    """An unconditional 64 px StyleGAN2 of the near-frontal --wild faces, for `passport latent`."""
    return Config(
        method="stylegan2",
        experts=(),
        register="stylegan2",
        max_yaw=20,
        steps=7000,
        average=150,
        batch=BatchConfig(wild=8),
        decoder=DecoderConfig(
            widths=(64, 64, 48, 24, 12),
            latent=64,
            mapping_layers=2,
            mapping_rate=0.1,
            spread=0.5,
            clamp=None,
        ),
        critics=CriticConfig(regions=("image", "eyes", "mouth"), widths=(16, 32, 64, 64)),
        loss=LossConfig(form="logistic", critics="mean", penalty=0.5, path_length=0),
        adam=AdamConfig(rate=0.005),
        validate_every=500,
        checkpoint_every=500,
    )


PRESETS: dict[str, Callable[[], Config]] = {
    make.__name__: make for make in (paper, small, demo, generator)
}


def preset(name: str) -> Config:
    if name.lower() not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return PRESETS[name.lower()]()
