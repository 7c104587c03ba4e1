"""An evaluation's --out: whose it is, and what goes into it."""

import contextlib
from dataclasses import dataclass
from typing import Any

from stylefnm_core import storage
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.evaluate import Evaluation, Inputs
from stylefnm_core.evaluation.report.page import page
from stylefnm_core.evaluation.report.score_tables import PAIRS, SEARCHES, score_tables
from stylefnm_core.formats import Format

ELSEWHERE = "Give another folder as --out."
CLAIM = Format("evaluation", 1, ELSEWHERE)  # written first: it says what the results are of
METRICS, REPORT = "metrics.json", "report.html"


def identity(inputs: Inputs) -> dict[str, Any]:
    """The choices that decide the figures, by their flags."""
    settings = inputs.settings
    return {
        "protocol": settings.protocol,
        "--data": storage.absolute(settings.data),
        "--judge": [judge.key for judge in inputs.judges.values()],
        "--model": inputs.model and inputs.model.key,
        **{
            f"--{name}": getattr(settings, name)
            for name in ("normalize", "folds", "people", "weight", "yaw", "passports")
        },
    }


@dataclass(frozen=True)
class OutFolder:
    path: str

    @property
    def metrics(self) -> str:
        return storage.join(self.path, METRICS)

    @property
    def report(self) -> str:
        return storage.join(self.path, REPORT)

    def claim(self, inputs: Inputs) -> None:
        """Only a repeat of the same evaluation may replace a result."""
        if storage.is_file(self.path):
            raise UserError(f"{self.path} is a file. {ELSEWHERE}")
        names = (METRICS, REPORT, PAIRS, SEARCHES)
        taken = [name for name in names if storage.is_file(storage.join(self.path, name))]
        if CLAIM.is_at(self.path):
            earlier = self._earlier()
            changed = [
                flag for flag, value in identity(inputs).items() if earlier.get(flag) != value
            ]
            if changed and taken:
                raise UserError(
                    f"{self.path} holds the results of another {changed[0]}. {ELSEWHERE}"
                )
        elif taken:
            raise self._foreign(taken[0])
        try:
            CLAIM.write(self.path, identity(inputs))
        except OSError as error:
            raise UserError(f"{self.path} cannot be written to: {error}. {ELSEWHERE}") from error

    def write(self, evaluation: Evaluation) -> None:
        for name, data in score_tables(evaluation).items():
            storage.write(storage.join(self.path, name), data)
        storage.write(self.report, page(evaluation, with_faces=evaluation.inputs.settings.faces))
        storage.write_json(self.metrics, {"version": CLAIM.version, **evaluation.result})

    def _earlier(self) -> dict[str, Any]:
        """Other tools write a file of that name too."""
        with contextlib.suppress(ValueError):
            content = storage.read_json(CLAIM.index(self.path))
            if isinstance(content, dict) and "--judge" in content:
                return CLAIM.read(self.path)
        raise self._foreign(f"{CLAIM.name}.json")

    def _foreign(self, name: str) -> UserError:
        return UserError(f"The {name} in {self.path} is not StyleFNM's. {ELSEWHERE}")
