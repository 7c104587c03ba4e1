"""A run's --out: whose it is, and the checkpoints in it."""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stylefnm_core import storage
from stylefnm_core.errors import UserError, warn
from stylefnm_core.formats import BUNDLE, CHECKPOINT, RUN, Damaged, model_format
from stylefnm_core.models.weights import read_weights
from stylefnm_core.training.lease import holds_other_files


@dataclass(frozen=True)
class RunFolder:
    path: str

    @property
    def model(self) -> str:
        return storage.join(self.path, "model")

    @property
    def scratch(self) -> str:
        """For the backend, while it runs."""
        return storage.join(self.path, "ray")

    @property
    def before_after(self) -> str:
        return storage.join(self.path, "before-after.png")

    @property
    def demo_scores(self) -> str:
        return storage.join(self.path, "rank1-by-yaw.json")

    def checkpoint(self, step: int) -> str:
        return storage.join(self.path, "checkpoints", f"{step:08d}")

    def samples(self, step: int) -> str:
        return storage.join(self.path, "samples", f"{step:08d}.png")

    def saved_steps(self) -> list[int]:
        """The steps of finished checkpoints, oldest first."""
        names = storage.files(storage.join(self.path, "checkpoints"))
        found = (re.fullmatch(r"(\d{8,})/checkpoint\.json", name) for name in names)
        return sorted(int(match[1]) for match in found if match)

    def last_step(self) -> int:
        return max(self.saved_steps(), default=0)

    def last_whole(self) -> tuple[int, bytes]:
        """The step and weights of the newest checkpoint that is not damaged; 0 if none is saved."""
        damage: list[Damaged] = []
        for step in reversed(self.saved_steps()):
            try:
                weights = read_weights(CHECKPOINT, self.checkpoint(step))[0]
            except Damaged as error:
                damage.append(error)
                continue
            if damage:
                warn(f"{str(damage[0]).rpartition('. ')[0]}. Going on from step {step}.")
            return step, weights
        if damage:
            raise Damaged(f"{damage[0]} No earlier one is whole; delete it to start again.")
        return 0, b""

    def _remove_checkpoints(self, unwanted: Callable[[int], bool]) -> None:
        for name in storage.folders(storage.join(self.path, "checkpoints")):
            if re.fullmatch(r"\d{8,}", name) and unwanted(int(name)):
                storage.remove_folder(storage.join(self.path, "checkpoints", name))

    def prune(self, previous: int, latest: int) -> None:
        self._remove_checkpoints(lambda step: previous != step < latest)

    def tidy(self, whole: int) -> None:
        """Remove what a kill left behind, and all that is past the checkpoint at `whole`."""
        finished = self.saved_steps()
        self._remove_checkpoints(lambda step: step > whole or step not in finished)
        for name in ("checkpoints", "samples", "model"):
            storage.remove_drafts(storage.join(self.path, name))
        storage.remove_folder(self.scratch)

    def finished_steps(self) -> int:
        return BUNDLE.read(self.model)["config"]["steps"] if BUNDLE.is_at(self.model) else 0

    def parent(self, init: str) -> str:
        """--init, or once that is gone, this run's last checkpoint, which carries the same."""
        gone = not model_format(init).is_at(init)
        return self.checkpoint(step) if gone and (step := self.last_step()) else init

    def check(self, identity: dict[str, Any], steps: int) -> None:
        """Refuse a folder that is neither empty nor this very run's."""
        remedy = "Choose another --out"
        if not RUN.is_at(self.path):
            if holds_other_files(self.path):
                raise UserError(f"{self.path} holds files that are not a training run. {remedy}.")
            return
        stored = RUN.read(self.path)["identity"]
        changes = [
            f"{name} is {stored[name]} there, {value} here"
            for name, value in identity.items()
            if stored.get(name, value) != value
        ]
        if changes:
            raise UserError(
                f"{self.path} holds a different run: {'; '.join(changes[:3])}. "
                f"{remedy}, or repeat that run's settings to continue it."
            )
        done, finished = self.last_step(), self.finished_steps()
        if done < finished != steps:
            raise UserError(
                f"{self.path} holds a finished model, but no longer the checkpoint to continue it "
                f"from. {remedy}, and give --init {self.model}."
            )
        if done > steps:
            raise UserError(
                f"{self.path} holds a run at step {done}, past --steps {steps}. "
                f"{remedy}, or raise --steps to continue it."
            )

    def claim(self, identity: dict[str, Any]) -> str:
        """Mark the folder as this run's. Gives an id that lasts across restarts."""
        if not RUN.is_at(self.path):
            RUN.write(self.path, {"id": uuid.uuid4().hex, "identity": identity})
        return str(RUN.read(self.path)["id"])
