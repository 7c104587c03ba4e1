"""Everything that a run reads, opened and checked before it starts, ready to send to workers."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from stylefnm_core import storage
from stylefnm_core.config import Config
from stylefnm_core.config.overrides import fixed
from stylefnm_core.config.presets import DEMO_EXPERT, DEMO_HEADS, DEMO_JUDGE
from stylefnm_core.data.pairs import Pairs, paired
from stylefnm_core.data.sources import Source, made_from, open_weighted, training_sources
from stylefnm_core.errors import UserError
from stylefnm_core.experts import Expert, load_expert
from stylefnm_core.experts.loading import find_expert
from stylefnm_core.formats import model_format
from stylefnm_core.models.bundle import Lineage
from stylefnm_core.models.encoding import encoder_files
from stylefnm_core.training.parent import Parent, pretrained_critics
from stylefnm_core.training.run_folder import RunFolder


def network_identity(spec: str) -> str:
    return spec if spec in (DEMO_EXPERT, DEMO_JUDGE) else f"the network {find_expert(spec).key}"


def identify(config: Config, run: RunFolder) -> dict[str, Any]:
    """What makes this run itself. Inputs count by content, so they may move but not change."""

    def data(spec: str) -> str:
        if spec == DEMO_HEADS:
            return spec
        manifest, weight = open_weighted(spec)
        return f"the set {manifest.fingerprint[:12]} at weight {weight:g}"

    if config.judge:
        network_identity(config.judge)  # no part of the identity, but a mistake is due now
    sets = {role: [*map(data, getattr(config, role))] for role in config.needs.forms}
    identity = fixed(config) | sets
    if not config.init:
        return identity | {"experts": [*map(network_identity, config.experts)]}
    if run.parent(config.init) == config.init:
        digest = model_format(config.init).read(config.init)["sha256"]
        identity["init"] = f"the weights {digest[:12]}"
    else:  # nothing is left to compare
        del identity["init"]
    return identity | {"experts": "those of --init"}


@dataclass(frozen=True)
class Plan:
    config: Config
    run: RunFolder
    sources: dict[str, list[Source]]
    experts: tuple[Expert, ...]
    judge: Expert | None
    lineage: Lineage
    start: dict[str, Tensor]
    pairs: Pairs | None = None

    @property
    def folders(self) -> list[str]:
        """Those of the prepared sets, which the workers read."""
        return [source.manifest.folder for listed in self.sources.values() for source in listed]

    def for_run(self, config: Config, run: RunFolder) -> "Plan":
        """For another config with the same inputs, which keep the addresses that they have here."""
        same = ("wild", "normal", "target", "experts", "judge", "init")
        config = replace(config, **{name: getattr(self.config, name) for name in same})
        return replace(self, config=config, run=run)

    @classmethod
    def of(cls, config: Config, run: RunFolder) -> "Plan":
        specs = {role: getattr(config, role) for role in config.inputs}
        sources, people = training_sources(specs, config.max_yaw, paired=config.needs.paired)
        pairs = None
        if config.needs.paired:
            sources, pairs, people = paired(sources)
        parent = Parent.open(run.parent(config.init)) if config.init else None
        if parent and parent.config.experts == config.experts:
            experts = parent.experts  # it carries them, wherever their files have gone
        else:
            experts = tuple(map(load_expert, config.experts))
        if len({expert.key for expert in experts}) < len(experts):
            raise UserError("'experts' names one recognizer twice. Give each once.")
        encoder_files(config, [expert.file for expert in experts])  # each must have what it takes
        start = parent.start(config, experts) if parent else {}
        # Once the run has a checkpoint, the file may be gone.
        if (file := config.critics.pretrained) and (storage.is_file(file) or not run.last_step()):
            start |= pretrained_critics(config, file)
        behind = [p for listed in sources.values() for s in listed for p in made_from(s.manifest)]
        lineage = (parent.lineage if parent else Lineage()).extended(people, experts, behind)
        judge = load_expert(config.judge) if config.judge else None
        if judge and judge.sha256 in lineage.experts:
            raise UserError(
                f"The judge {config.judge} is also an expert, so the model learns to please it. "
                "Choose a judge that is in no loss."
            )
        return cls(config, run, sources, experts, judge, lineage, start, pairs)
