"""Tensors stored beside an index, which holds their hash."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stylefnm_core import storage
from stylefnm_core.formats import Format

if TYPE_CHECKING:
    from torch import Tensor

FILE, GRAPH = "weights.safetensors", "decoder.onnx"


def save_weights(
    kind: Format, folder: str, tensors: Mapping[str, Tensor], index: dict[str, Any]
) -> None:
    import safetensors.torch

    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise FloatingPointError(f"{name} is not finite, so the {kind.name} was not saved.")
    data = safetensors.torch.save({k: v.cpu().clone().contiguous() for k, v in tensors.items()})
    storage.write(storage.join(folder, FILE), data)
    kind.write(folder, {**index, "sha256": hashlib.sha256(data).hexdigest()})


def load_weights(kind: Format, folder: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    import safetensors.torch

    data, index = read_weights(kind, folder)
    return safetensors.torch.load(data), index


def read_weights(kind: Format, folder: str) -> tuple[bytes, dict[str, Any]]:
    """The safetensors file, checked against the index, without importing torch."""
    index = kind.read(folder)
    return read_checked(kind, folder, FILE, index.get("sha256")), index


def read_checked(kind: Format, folder: str, name: str, sha256: str | None) -> bytes:
    address = storage.join(folder, name)
    data = storage.read(address) if storage.is_file(address) else b""
    if hashlib.sha256(data).hexdigest() != sha256:
        raise kind.damaged(folder, f"{name} is missing or altered")
    return data


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, without it."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}
