"""Every setting of a training run. The defaults are the paper's."""

import math
import re
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal, get_args

from stylefnm_core.config.methods import METHODS, CriticDesign, Method, Needs
from stylefnm_core.errors import UserError

Region = Literal["image", "face", "eyes", "nose", "mouth", "left_ear", "right_ear"]
Form = Literal["wasserstein", "logistic"]


def setting(
    default: Any, about: str, *, least: float = 0, below: float = math.inf, free: bool = False
) -> Any:
    """A field with its help text and range. A `free` one may change when a run resumes."""
    return field(default=default, metadata={"about": about, "range": (least, below), "free": free})


@dataclass(frozen=True)
class BatchConfig:
    wild: int = setting(16, "wild faces per step, over all workers; PIM's are pairs", least=1)
    normal: int = setting(16, "normal faces per step, over all workers", least=1)
    target: int = setting(16, "faces of the target domain per step, likewise", least=1)
    accumulate: int = setting(1, "micro-batches per worker, to save memory", least=1, free=True)


@dataclass(frozen=True)
class DecoderConfig:
    widths: tuple[int, ...] = setting(
        (512, 512, 512, 512, 256, 128), "channels at each doubling; sets the size", least=1
    )
    latent: int = setting(512, "length of w, or of PIM's bottleneck", least=1)
    mapping_layers: int = setting(8, "depth of the mapping network", least=1)
    mapping_rate: float = setting(0.01, "the mapping's share of the learning rate", least=1e-6)
    spread: float = setting(
        1.0, "size of the first style and colour weights; small ones start from grey", least=1e-3
    )
    canvas: int = setting(0, "largest size at which layers learn an offset for each position")
    clamp: float | None = setting(256.0, "bound on activations, for fp16", least=1)
    base: int = setting(4, "side of the first feature map, in pixels", least=2, below=33)
    blocks: int = setting(4, "FNM and PIM: residual blocks at the first size")
    kernels: tuple[int, ...] = setting(
        (7, 5), "PIM: odd kernel sides at the largest sizes, and 3 after those", least=1
    )
    local: tuple[int, ...] = setting(
        (64, 128, 256, 512),
        "PIM: channels at each halving of a patch; none for no patches",
        least=1,
    )
    noise: int = setting(100, "PIM: length of z")

    @property
    def resolution(self) -> int:
        return self.base << (len(self.widths) - 1)


@dataclass(frozen=True)
class CriticConfig:
    design: CriticDesign = setting(
        "stylegan2", "one for each region, as in StyleGAN2 or FNM; or PIM's and its two ablations"
    )
    pretrained: str | None = setting(None, "a safetensors file with first weights for some layers")
    regions: tuple[Region, ...] = setting(get_args(Region), "one critic for each")
    widths: tuple[int, ...] = setting(
        (32, 64, 128, 256, 256), "channels after each halving of a region", least=1
    )


@dataclass(frozen=True)
class LossConfig:
    identity: float = setting(10.0, "λ1, on Eq. 2; PIM's λ0")
    pixel: float = setting(0.1, "λ2, on the pixel loss")
    symmetry: float = setting(1.0, "λ3, on the symmetry loss")
    adversarial: float = setting(1.0, "weight of Eq. 4 in the generator's loss")
    form: Form = setting("wasserstein", "with a gradient penalty, or logistic with R1")
    critics: Literal["sum", "mean"] = setting("sum", "how Eq. 4's terms combine for the generator")
    penalty: float = setting(10.0, "weight of the critics' penalty (γ for R1)")
    penalty_every: int = setting(16, "steps between the critics' penalties", least=1)
    path_length: float = setting(2.0, "weight of the path-length penalty")
    path_length_every: int = setting(4, "steps between path-length penalties", least=1)
    warmup: int = setting(0, "first steps, with the pixel loss alone; skipped after --init")
    jitter: float = setting(0.0, "random shift, zoom and turn before the expert", below=0.5)
    penalty_levels: float = setting(
        1.0, "FNM: the slope that its penalty asks for, on pixels of ±1", least=1e-6
    )
    head_start: int = setting(0, "FNM: for so many first steps, the critics move so many times")
    domain: float = setting(0.1, "PIM: λ1, on Eq. 2")
    variation: float = setting(5e-4, "PIM: λ4, on Eq. 4")
    attenuation: float = setting(0.9, "PIM: α of Eq. 7")
    attenuation_steps: int = setting(100_000, "PIM: B of Eq. 7", least=1)
    attenuation_floor: float = setting(0.6, "PIM: the least τ of Eq. 7", below=1.001)
    logit_scale: float = setting(30.0, "PIM: what multiplies the cosines of Eq. 7")
    dropout: float = setting(0.3, "PIM: share of the feature that is dropped in Eq. 7", below=1)


@dataclass(frozen=True)
class AdamConfig:
    rate: float = setting(0.001, "learning rate")
    beta1: float = setting(0.0, "decay of the first moment", below=1)
    beta2: float = setting(0.99, "decay of the second moment", below=1)
    eps: float = setting(1e-8, "added to the denominator", least=1e-30)
    decay: float = setting(0.0, "weight decay, as an L2 term of the loss")
    expert_rate: float = setting(1.0, "PIM: the tuned expert's share of the learning rate")


@dataclass(frozen=True)
class Config:
    method: Method = setting("stylefnm", "set by the preset; stylegan2 draws from noise")
    wild: tuple[str, ...] = setting((), "prepared sets of input faces, as DIR or DIR:WEIGHT")
    normal: tuple[str, ...] = setting((), "prepared sets of passport-style faces, likewise")
    target: tuple[str, ...] = setting((), "PIM: unlabelled sets of a domain to adapt to, likewise")
    max_yaw: float | None = setting(None, "leave out faces labelled as turned further, in degrees")
    experts: tuple[str, ...] = setting(("vggface2",), "recognizers that encode the input")
    judge: str | None = setting(None, "a recognizer in no loss, for validation", free=True)
    init: str | None = setting(None, "a bundle or checkpoint whose weights start this run")
    seed: int = setting(0, "decides the weights, the data order and all noise", below=2**32)
    steps: int = setting(100_000, "raise it to continue a finished run", least=1, free=True)
    average: float = setting(300.0, "half-life of the averaged weights, in steps")

    batch: BatchConfig = BatchConfig()
    decoder: DecoderConfig = DecoderConfig()
    critics: CriticConfig = CriticConfig()
    loss: LossConfig = LossConfig()
    adam: AdamConfig = AdamConfig()

    backend: Literal["ray", "torch"] = setting(
        "ray", "Ray with DeepSpeed, or this process alone", free=True
    )
    workers: int = setting(
        1, "Ray Train workers; one GPU each where there are any", least=1, free=True
    )
    zero: int = setting(0, "DeepSpeed's ZeRO stage", below=3, free=True)
    retries: int = setting(3, "restarts in a row that reach no new checkpoint", free=True)
    cached_rows: int = setting(
        50_000, "a set with more rows is encoded as it is drawn, not first", free=True
    )
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "auto prefers a GPU", free=True)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = setting(
        "auto",
        "auto: bf16 where the processor has it, else fp32 on a CPU and fp16 on a GPU",
        free=True,
    )
    kernels: Literal["prefer", "require"] = setting(
        "prefer", "require makes a failed CUDA build an error", free=True
    )
    launch: Literal["eager", "graphs"] = setting(
        "eager", "on a GPU, graphs replays each step as CUDA graphs, in more memory", free=True
    )
    log_every: int = setting(50, "steps between logged losses", least=1, free=True)
    validate_every: int = setting(2000, "steps between scores and grids", least=1, free=True)
    validation_people: int = setting(
        32, "most people to score, shared among the wild sets", least=2, free=True
    )
    checkpoint_every: int = setting(2000, "steps between checkpoints", least=1, free=True)
    register: str | None = setting(
        "stylefnm", "the name of the finished model in MLflow's registry, or none", free=True
    )

    @property
    def parts(self) -> int:
        """How many equal pieces a batch is cut into, over all workers."""
        return self.workers * self.batch.accumulate

    @property
    def needs(self) -> Needs:
        return METHODS[self.method]

    @property
    def inputs(self) -> dict[str, tuple[str, ...]]:
        """The roles that this run reads, with their forms. Only `target` may be left out."""
        adapts = self.target and self.loss.domain
        return {role: it for role, it in self.needs.forms.items() if role != "target" or adapts}

    @property
    def draws(self) -> dict[str, int]:
        """How many faces of each role a step draws. Pairs bring their own normal faces."""
        roles = (role for role in self.inputs if not (self.needs.paired and role == "normal"))
        return {role: getattr(self.batch, role) for role in roles}

    @property
    def encodes(self) -> bool:
        """Whether the decoder draws from a photo, rather than from noise."""
        return self.needs.code != "latent"

    def check(self) -> None:
        """Refuse values that are each allowed, but not together."""
        needs, own = self.needs, "Start from that method's preset."
        needed = [*needs.forms, *(["experts"] if self.encodes else [])]
        for name in ("wild", "normal", "target", "experts"):
            if name in needed and name != "target" and not getattr(self, name):
                raise UserError(f"'{name}' is empty. Give --{name}; see `stylefnm train --help`.")
            if name not in needed and getattr(self, name):
                raise UserError(
                    f"The method {self.method} takes no '{name}'. Leave it out, and start from "
                    "that method's preset."
                )
        if needs.tunes_expert and len(self.experts) > 1:
            raise UserError(f"The method {self.method} tunes one expert. Give --experts just one.")
        if self.critics.design not in needs.critics:
            designs = " or ".join(needs.critics)
            raise UserError(f"The method {self.method} takes a 'critics.design' {designs}. {own}")
        for name in needs.unused:
            if attrgetter(name)(self) != attrgetter(name)(Config()):
                raise UserError(f"The method {self.method} does not use '{name}'. Leave it out.")
        if not all(side % 2 for side in self.decoder.kernels):
            raise UserError("'decoder.kernels' takes odd numbers, such as 7 5.")
        if self.judge and not self.encodes:
            raise UserError(f"The method {self.method} takes no 'judge'. Leave it out.")
        if not (len(self.decoder.widths) >= 4 and 28 <= self.decoder.resolution <= 1024):
            raise UserError("'decoder.widths' needs 4 to 9 values, for a size of 28 to 1024 px.")
        regions = self.critics.regions
        if not regions or len(set(regions)) < len(regions) or not self.critics.widths:
            raise UserError("'critics' needs at least one width and one region, each region once.")
        if self.register and not re.fullmatch(r"\w[\w.-]{0,199}", self.register):
            raise UserError(
                f"'register' cannot be '{self.register}'. Use letters, digits, '.', '-' and '_'."
            )
        if self.backend == "torch" and self.workers > 1:
            raise UserError("--backend torch is one process. Drop --workers, or use --backend ray.")

    def check_batch(self) -> None:
        sizes = self.draws.items()
        if any(size % self.parts for _, size in sizes):
            faces = " and ".join(f"{size} {role}" for role, size in sizes)
            flags = " ".join(f"--batch.{role} {size + -size % self.parts}" for role, size in sizes)
            raise UserError(
                f"A batch of {faces} faces does not divide among {self.workers} workers x "
                f"{self.batch.accumulate} micro-batches. Try {flags}."
            )
