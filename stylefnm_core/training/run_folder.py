"""A run's --out: whose it is, and the checkpoints in it."""

import re
import uuid
from dataclasses import dataclass
from typing import Any

from stylefnm_core import storage
from stylefnm_core.errors import UserError
from stylefnm_core.formats import BUNDLE, RUN, model_format

KEPT_CHECKPOINTS = 2


@dataclass(frozen=True)
class RunFolder:
    path: str

    @property
    def model(self) -> str:
        return storage.join(self.path, "model")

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
        """The steps of whole checkpoints, oldest first."""
        names = storage.files(storage.join(self.path, "checkpoints"))
        found = (re.fullmatch(r"(\d{8,})/checkpoint\.json", name) for name in names)
        return sorted(int(match[1]) for match in found if match)

    def last_step(self) -> int:
        return max(self.saved_steps(), default=0)

    def prune(self) -> None:
        for step in self.saved_steps()[:-KEPT_CHECKPOINTS]:
            storage.remove_folder(self.checkpoint(step))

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
            if storage.is_file(self.path) or storage.files(self.path):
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
            try:
                RUN.write(self.path, {"id": uuid.uuid4().hex, "identity": identity})
            except OSError as error:
                raise UserError(
                    f"Cannot write to {self.path}: {error}. Choose another --out."
                ) from error
        return str(RUN.read(self.path)["id"])
