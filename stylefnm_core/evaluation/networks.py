"""The judges, and the model under test."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stylefnm_core import storage
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.cache import key
from stylefnm_core.experts import Expert, load_expert
from stylefnm_core.faces.detection import Detector
from stylefnm_core.formats import BUNDLE, bundle_folder
from stylefnm_core.models.bundle import Bundle, Lineage, encoding_of
from stylefnm_core.models.drawer import Drawer
from stylefnm_core.models.encoding import Encoding
from stylefnm_core.people import person_hash


def load_judges(specs: Sequence[str], device: str) -> dict[str, Expert]:
    """By name. Files of one name go by what the user typed."""
    judges: dict[str, Expert] = {}
    for spec in dict.fromkeys(specs):
        judge = load_expert(spec).to(device)
        if not any(judge.key == known.key for known in judges.values()):
            judges[spec if judge.name in judges else judge.name] = judge
    return judges


@dataclass(frozen=True)
class Model:
    folder: str
    sha256: str  # of its weights
    key: str  # a short hash of all that decides its outputs
    decoder: Drawer
    encoding: Encoding
    experts: Sequence[Expert]
    lineage: Lineage
    detector: Detector | None  # to look for a face in each output
    recognizer: Expert | None  # its own

    @classmethod
    def open(cls, address: str, device: str) -> "Model":
        """A bundle, or the run that holds one."""
        folder = bundle_folder(address)
        bundle, detector = Bundle.open(folder), None
        with contextlib.suppress(UserError):  # rendered heads are scored without any download
            detector = Detector.load(folder)
        experts = [expert.to(device) for expert in bundle.experts]
        sha256 = BUNDLE.read(folder)["sha256"]
        content = key(sha256, bundle.config.decoder, [expert.key for expert in experts]).hex()[:16]
        decoder = bundle.decoder.to(device)
        folder = storage.absolute(folder)
        encoding, own = encoding_of(bundle.config, experts), bundle.recognizer
        parts = decoder, encoding, experts, bundle.lineage, detector, own and own.to(device)
        return cls(folder, sha256, content, *parts)

    @property
    def own_judges(self) -> list[Expert]:
        """Its recognizer, whose score of the outputs is its own result, and that one untuned."""
        return [self.recognizer, self.experts[0]] if self.recognizer else []

    def trained_against(self, judge: Expert) -> bool:
        return judge.sha256 in self.lineage.experts

    def trained_on(self, subjects: Iterable[str]) -> list[str]:
        people = set(self.lineage.people)
        return [subject for subject in subjects if person_hash(subject) in people]
