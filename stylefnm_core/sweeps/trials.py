"""Each trial is an ordinary run in a folder of its own, with a note of how it has fared."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from stylefnm_core import storage
from stylefnm_core.config import Config, flatten, override, preset
from stylefnm_core.config.space import SHARED, Space
from stylefnm_core.errors import UserError
from stylefnm_core.formats import Format
from stylefnm_core.training.run_folder import RunFolder

NOTE = Format("trial", 1, "")
Status = Literal["unfinished", "finished", "stopped early", "diverged", "failed"]


@dataclass
class Trial:
    title: str
    named: bool  # or the title lists its values
    values: dict[str, Any]  # of each field that the sweep varies
    config: Config
    run: RunFolder
    status: Status = "unfinished"
    scores: dict[int, float] = field(default_factory=dict)  # the objective, by step
    cause: str = ""  # of a divergence or failure

    @property
    def name(self) -> str:
        return self.run.path.rpartition("/")[2]

    @property
    def step(self) -> int:
        """The last at which it was scored."""
        return max(self.scores, default=0)

    @property
    def score(self) -> float | None:
        return self.scores.get(self.step)

    @property
    def is_due(self) -> bool:
        """A failure may be the cluster's fault, so it is tried again. A divergence is not."""
        return self.status in ("unfinished", "failed")

    def save(self) -> None:
        note = {"values": self.values, "status": self.status, "cause": self.cause}
        NOTE.write(self.run.path, note | {"scores": self.scores})

    def load(self) -> None:
        if NOTE.is_at(self.run.path):
            note = NOTE.read(self.run.path)
            self.status, self.cause = note["status"], note["cause"]
            self.scores = {int(step): score for step, score in note["scores"].items()}
        if self.status == "finished" and self.step < self.config.steps:
            self.status = "unfinished"


def shown(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(shown, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def trials_of(space: Space, base: Config, out: str) -> list[Trial]:
    """A folder is named after its trial's values, so a space may grow between commands."""
    trials: list[Trial] = []
    configs: set[Config] = set()
    for name, changes in space.trials:
        fields = {field: value for field, value in changes.items() if field != "preset"}
        shared = {field: value for field, value in space.shared.items() if field != "preset"}
        start = override(preset(changes["preset"]), shared) if "preset" in changes else base
        config = override(start, fields | {field: getattr(base, field) for field in SHARED})
        title = name or ", ".join(f"{field} {shown(value)}" for field, value in changes.items())
        try:
            config.check()
            config.check_batch()
        except UserError as error:
            raise UserError(f"In the trial '{title}': {error}") from None
        if config not in configs:
            configs.add(config)
            key = hashlib.sha256(json.dumps(changes, sort_keys=True).encode()).hexdigest()[:8]
            known = flatten(config) | {"preset": changes.get("preset", space.shared.get("preset"))}
            values = {field: known[field] for field in space.varied}
            run = RunFolder(storage.join(out, "trials", key))
            trials.append(Trial(title, bool(name), values, config, run))
    return trials


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Those that finished come first, by score; then the others, by how far they came."""
    return sorted(
        trials,
        key=lambda t: (
            (0, 0, -t.scores[t.step]) if t.status == "finished" else (1, -t.step, -(t.score or 0))
        ),
    )
