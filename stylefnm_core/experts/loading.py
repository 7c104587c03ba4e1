"""From what a user types, or what a bundle recorded, to an `Expert`."""

import hashlib
import posixpath
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from stylefnm_core import assets, storage
from stylefnm_core.errors import UserError, unknown
from stylefnm_core.experts import lightcnn, onnx_file, vggface2, weight_file
from stylefnm_core.experts.preprocessing import NAMED, Preprocessing, stamped

if TYPE_CHECKING:
    from stylefnm_core.experts.expert import Expert

KNOWN = sorted(NAMED.keys() & assets.ASSETS.keys())
LARGEST_FILE = 2**31 - 1  # what one ONNX file can hold


class ExpertFile(NamedTuple):
    """An expert before torch is imported for it, which inference on a CPU never does."""

    name: str
    weights: bytes  # a self-contained ONNX file
    preprocessing: Preprocessing

    @property
    def key(self) -> str:
        return self.preprocessing.key(hashlib.sha256(self.weights).hexdigest())

    def in_torch(self) -> "Expert":
        from stylefnm_core.experts.expert import Expert

        return Expert(*self)


def load_expert(spec: str) -> "Expert":
    return find_expert(spec).in_torch()


def open_expert(record: dict[str, Any], folder: str) -> "Expert":
    return stored_expert(record, folder).in_torch()


def find_expert(spec: str) -> ExpertFile:
    """`spec` is a known name, a file's address, or `PREPROCESSING=ADDRESS`."""
    if spec.lower() in KNOWN:
        name = spec.lower()
        return ExpertFile(name, _read(str(assets.locate(name)))[0], NAMED[name])
    address, preprocessing = _split(spec)
    weights, architecture = _read(address)
    if preprocessing is None:
        preprocessing = NAMED[architecture] if architecture else _stated(weights, address)
    return ExpertFile(posixpath.basename(address), weights, preprocessing)


def stored_expert(record: dict[str, Any], folder: str) -> ExpertFile:
    """The expert that `Expert.save(folder)` described with `record`."""
    try:
        name, sha256, on_hub = record["name"], record["sha256"], record["on_hub_as"]
        preprocessing = Preprocessing.from_json(record["preprocessing"])
        copy = onnx_file.stored_copy(folder, sha256)
    except (KeyError, TypeError, ValueError, UserError) as error:
        raise UserError(
            f"The record of an expert in {folder} is damaged. Restore it from a copy."
        ) from error
    address = str(assets.locate(on_hub, folder)) if on_hub else copy
    if not storage.is_file(address):
        raise UserError(f"{address}, the expert {name}, is missing. Restore it from a copy.")
    weights = storage.read(address)
    if hashlib.sha256(weights).hexdigest() != sha256:
        raise UserError(
            f"{address} is not the expert {name} that was saved: its hash differs. "
            "Restore it from a copy."
        )
    return ExpertFile(name, weights, preprocessing)


def _split(spec: str) -> tuple[str, Preprocessing | None]:
    if storage.is_file(spec):
        return spec, None
    if match := re.fullmatch(r"([\w-]+)=(.+)", spec):
        if match[1].lower() not in NAMED:
            raise unknown("preprocessing", match[1], NAMED)
        return match[2], NAMED[match[1].lower()]
    if spec.lower() in NAMED:
        raise UserError(f"'{spec}' names only a preprocessing. Add the network: {spec}=FILE.onnx.")
    if re.fullmatch(r"[\w-]*", spec):
        raise unknown("recognizer", spec, KNOWN)
    return spec, None


def _stated(weights: bytes, address: str) -> Preprocessing:
    """An ONNX file's preprocessing: from the JSON beside it, its metadata, or its known hash."""
    model = onnx_file.runnable(weights, address)
    onnx_file.check_signature(model, address)
    sidecar = posixpath.splitext(address)[0] + ".json"
    if storage.is_file(sidecar):
        return Preprocessing.parse(storage.read(sidecar), sidecar)
    known = assets.name_of(hashlib.sha256(weights).hexdigest())
    if preprocessing := stamped(model, address) or NAMED.get(known or ""):
        return preprocessing
    raise UserError(
        f"{address} does not state its preprocessing, and a guess would silently spoil its "
        f"features. Write insightface={address} if it follows InsightFace (named kinds: "
        f"{', '.join(NAMED)}), or put its template, channels, mean, std and licence in {sidecar}."
    )


def _read(address: str) -> tuple[bytes, str | None]:
    """The file as a self-contained ONNX model, and its architecture if it held only weights."""
    remedy = f"Give a recognizer's weight file, or one of {', '.join(KNOWN)}."
    if not storage.is_file(address):
        cause = "is a folder" if storage.is_folder(address) else "does not exist"
        raise UserError(f"{address} {cause}. {remedy}")
    with storage.open_file(address) as file:
        if file.size() > LARGEST_FILE:
            raise UserError(f"{address} is past the limit of 2 GB. {remedy}")
        data = bytes(file.read())
    if weight_file.is_pickled(data):
        arrays = weight_file.read_arrays(data, address)
        if lightcnn.is_lightcnn(arrays):
            return lightcnn.to_onnx(arrays, address), "lightcnn29"
        return vggface2.to_onnx(arrays, address), "vggface2"
    model = onnx_file.parse(data, address)
    external = list(onnx_file.external_tensors(model))
    for tensor in external:
        onnx_file.inline(tensor, address)
    return (model.SerializeToString() if external else data), None
