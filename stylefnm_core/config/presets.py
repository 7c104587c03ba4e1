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
    Region,
)
from stylefnm_core.errors import unknown

# Stand-ins for paths: a run that names one of them makes it.
DEMO_HEADS, DEMO_EXPERT, DEMO_JUDGE = "demo:heads", "demo:expert", "demo:judge"
FNM_REGIONS: tuple[Region, ...] = ("image", "face", "eyes", "nose", "mouth")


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


def fnm() -> Config:
    """FNM, the paper's baseline, as in its authors' code: 224 px, with VGGFace2. For GPUs."""
    return Config(
        method="fnm",
        register="fnm",
        decoder=DecoderConfig(widths=(512, 256, 128, 64, 32, 32), base=7),
        critics=CriticConfig(design="fnm", regions=FNM_REGIONS),
        loss=LossConfig(
            identity=25,  # its 100 is on 1 - cosine, averaged over the two sets
            pixel=75,  # its 0.001 is on the sum over an image of 0 to 1
            symmetry=0,
            critics="mean",
            penalty_levels=127.5,  # it takes the gradient on levels of 0 to 255
            head_start=25,
        ),
        adam=AdamConfig(rate=1e-4, beta2=0.9, decay=1e-5),
    )


def fnm_small() -> Config:
    """FNM at 112 px with SFace, sized for two CPU cores."""
    base = fnm()
    return replace(
        base,
        experts=("sface",),
        steps=2000,
        average=100,
        batch=BatchConfig(wild=8, normal=4),
        decoder=DecoderConfig(widths=(128, 64, 32, 16, 8), base=7, blocks=2, canvas=28, spread=0.1),
        critics=replace(base.critics, widths=(16, 32, 48, 64, 64)),
        loss=replace(
            base.loss,
            identity=1.5,
            pixel=15,
            adversarial=0.3,
            penalty_levels=1,
            head_start=5,
            warmup=600,
            jitter=0.03,
        ),
        adam=AdamConfig(rate=1e-3, beta1=0.8, beta2=0.99),
        validate_every=250,
        checkpoint_every=250,
    )


def pim() -> Config:
    """PIM at its paper's sizes, λs and optimizer, on Light CNN-29. For GPUs."""
    return Config(
        method="pim",
        register="pim",
        experts=("lightcnn29",),
        batch=BatchConfig(wild=10, target=10),
        decoder=DecoderConfig(widths=(512, 256, 128, 64, 64), base=8, latent=256),
        critics=CriticConfig(design="dynamic", widths=(64, 64, 128, 256, 512)),
        loss=LossConfig(identity=5e-3, pixel=0.3, symmetry=5e-2),
        adam=AdamConfig(rate=2e-4, beta1=0.5, beta2=0.999, decay=5e-4),
    )


def pim_small() -> Config:
    """PIM at 128 px on SFace, sized for two CPU cores."""
    base = pim()
    return replace(
        base,
        experts=("sface",),
        steps=2000,
        average=100,
        batch=BatchConfig(wild=3, target=3),
        decoder=DecoderConfig(
            widths=(64, 48, 32, 16, 8),
            base=8,
            latent=64,
            blocks=1,
            kernels=(),
            local=(8, 16, 32),
            noise=8,
        ),
        critics=replace(base.critics, widths=(8, 8, 16, 32, 48)),
        loss=replace(
            base.loss,
            identity=0.01,
            pixel=1,
            symmetry=1.5,
            adversarial=0.002,
            warmup=900,
            attenuation_steps=2000,
            logit_scale=8,
            dropout=0.1,
        ),
        adam=AdamConfig(rate=1e-3, beta1=0.8, beta2=0.99, expert_rate=0.001),
        validate_every=250,
        checkpoint_every=250,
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
    make.__name__.replace("_", "-"): make
    for make in (paper, small, demo, fnm, fnm_small, pim, pim_small, generator)
}


def preset(name: str) -> Config:
    if (spelt := name.strip().lower().replace("_", "-")) not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return PRESETS[spelt]()
