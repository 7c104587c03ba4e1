"""Pre-trained networks by name: the folder `STYLEFNM_ASSETS` first, then the model hub."""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from stylefnm_core import storage
from stylefnm_core.errors import UserError, unknown

FOLDER_VARIABLE = "STYLEFNM_ASSETS"
CARRIED = "networks"  # a bundle's folder for those from the hub


@dataclass(frozen=True)
class Asset:
    files: tuple[str, ...]  # the names that it is published under; the first found is used
    source: str
    sha256: str | None = None
    hub_repository: str | None = None


def _on_hub(repository: str, file: str, sha256: str) -> Asset:
    return Asset((file,), f"https://huggingface.co/{repository}", sha256, repository)


def _lightcnn(stem: str) -> Asset:
    return Asset((f"{stem}.pth.tar", f"{stem}.pth"), "https://github.com/AlfredXiangWu/LightCNN")


ASSETS = {
    "yunet": _on_hub(
        "opencv/face_detection_yunet",
        "face_detection_yunet_2023mar_int8bq.onnx",
        "49f000ec501fef24739071fc7e68267d32209045b6822c0c72dce1da25726f10",
    ),
    "sface": _on_hub(
        "opencv/face_recognition_sface",
        "face_recognition_sface_2021dec_int8bq.onnx",
        "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
    ),
    "mobilefacenet": Asset(
        ("mobilefacenet_casia.onnx",),
        "the weights at https://github.com/Xiaoccer/MobileFaceNet_Pytorch, exported to ONNX "
        "(for an export of your own, write mobilefacenet=FILE.onnx instead of the bare name)",
        "e428075ca8a24e7e1d9ebf0f720b2b295420ff8b9eaffb772991f41148fba948",
    ),
    "lightcnn29": _lightcnn("LightCNN_29Layers_checkpoint"),
    "lightcnn29v2": _lightcnn("LightCNN_29Layers_V2_checkpoint"),
    "vggface2": Asset(
        (
            "resnet50_ft_weight.pkl",
            "resnet50_ft_dims_2048.pth",
            "resnet50_scratch_weight.pkl",
            "resnet50_scratch_dims_2048.pth",
        ),
        "https://github.com/cydonia999/VGGFace2-pytorch (.pkl) or "
        "https://github.com/ox-vgg/vgg_face2 (.pth)",
    ),
}


def locate(name: str, carrier: str | None = None, *, download: bool = True) -> Path:
    """The local file of a known network, checked against its hash where that is known.

    The bundle at `carrier` is asked first.
    """
    if name not in ASSETS:
        raise unknown("network", name, ASSETS)
    asset = ASSETS[name]
    path = (
        _in_folder(asset, carrier and storage.join(carrier, CARRIED))
        or _in_folder(asset, os.environ.get(FOLDER_VARIABLE))
        or _from_hub(asset, download)
    )
    if path is None:
        raise _missing(name, asset)
    if asset.sha256 and hashlib.sha256(path.read_bytes()).hexdigest() != asset.sha256:
        raise UserError(
            f"{path} is not the known '{name}' network: its SHA-256 differs, so it is damaged or "
            f"another version. Delete it and get it again from {asset.source}."
        )
    return path


def name_of(sha256: str) -> str | None:
    """The name of the known network whose file has this hash."""
    return next((name for name, asset in ASSETS.items() if asset.sha256 == sha256), None)


def carry(bundle: str, weights: bytes) -> None:
    """Put a network from the hub into a bundle, which then opens with no download."""
    asset = ASSETS.get(name_of(hashlib.sha256(weights).hexdigest()) or "")
    if asset and asset.hub_repository:
        storage.write(storage.join(bundle, CARRIED, asset.files[0]), weights)


def _in_folder(asset: Asset, folder: str | None) -> Path | None:
    for file in asset.files if folder else ():
        address = storage.absolute(storage.join(str(folder), file))
        if storage.is_file(address):
            return _local_copy(address) if storage.is_remote(address) else Path(address)
    return None


def _local_copy(address: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "stylefnm"
    data = storage.read(address)
    path = cache / hashlib.sha256(data).hexdigest() / address.rpartition("/")[2]
    storage.write(str(path), data)
    return path


def _from_hub(asset: Asset, download: bool) -> Path | None:
    if asset.hub_repository is None:
        return None
    from httpx2 import HTTPError  # the hub's client, when a proxy or a transfer fails
    from huggingface_hub import hf_hub_download

    for cached in (
        True,
        not download,
    ):  # the hash is pinned, so a cached copy is up to date
        with contextlib.suppress(OSError, HTTPError):  # offline, refused or not found
            file = hf_hub_download(asset.hub_repository, asset.files[0], local_files_only=cached)
            return Path(file)
    return None


def _missing(name: str, asset: Asset) -> UserError:
    folder = os.environ.get(FOLDER_VARIABLE)
    cause = f"it is not in {folder}" if folder else f"{FOLDER_VARIABLE} is not set"
    if asset.hub_repository:
        cause += ", and the model hub did not deliver it"
    place = "that folder" if folder else f"a folder, and set {FOLDER_VARIABLE} to that folder"
    return UserError(
        f"The network '{name}' is missing: {cause}. Get {' or '.join(asset.files)} "
        f"from {asset.source}. Put it in {place}."
    )
