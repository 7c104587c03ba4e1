"""The JSON index that completes each stored folder: manifest, checkpoint, bundle or run.

It is written last, because S3 has no rename: a folder without its index does not count.
"""

from dataclasses import dataclass
from typing import Any

from stylefnm_core import storage
from stylefnm_core.errors import UserError


class Damaged(UserError):
    pass


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    remedy: str  # what to do when a folder is not of this kind

    def index(self, folder: str) -> str:
        return storage.join(folder, f"{self.name}.json")

    def is_at(self, folder: str) -> bool:
        return storage.is_file(self.index(folder))

    def write(self, folder: str, content: dict[str, Any]) -> None:
        storage.write_json(self.index(folder), {"version": self.version, **content})

    def read(self, folder: str) -> dict[str, Any]:
        if not self.is_at(folder):
            exists = storage.is_folder(folder) or storage.is_file(folder)
            cause = f"holds no finished {self.name}" if exists else "does not exist"
            raise UserError(f"{folder} {cause}. {self.remedy}")
        try:
            content: dict[str, Any] = storage.read_json(self.index(folder))
            newer = content.pop("version") > self.version
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise self.damaged(folder, f"{self.name}.json is unreadable") from error
        if newer:
            raise UserError(
                f"The {self.name} at {folder} is from a newer release. Upgrade StyleFNM to open it."
            )
        return content

    def damaged(self, folder: str, cause: str) -> Damaged:
        return Damaged(f"The {self.name} at {folder} is damaged: {cause}. Restore it from a copy.")


BUNDLE = Format("bundle", 1, "Give the `model` folder of a finished `stylefnm train`.")
CHECKPOINT = Format("checkpoint", 1, "Give a folder from a run's `checkpoints`.")
RUN = Format("run", 1, "Give the --out of a `stylefnm train`.")


def bundle_folder(address: str) -> str:
    """A run's folder stands for the bundle in it."""
    return storage.join(address, "model") if RUN.is_at(address) else address


def model_format(folder: str) -> Format:
    return CHECKPOINT if CHECKPOINT.is_at(folder) else BUNDLE
