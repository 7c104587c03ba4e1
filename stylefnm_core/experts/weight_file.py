"""Pickled weights, read as plain arrays without running any code that they name."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stylefnm_core.errors import UserError

ZIP = b"PK\x03\x04"
TORCH_LEGACY = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # pickled first, as a magic number
PICKLE_STARTS = (b"\x80", b"(d", b"}q", b"ccollections")  # protocols 2 and later, 0 and 1


def is_pickled(data: bytes) -> bool:
    return data.startswith((ZIP, *PICKLE_STARTS))


def read_arrays(data: bytes, origin: str) -> dict[str, NDArray[np.float32]]:
    """The named arrays in a torch checkpoint, zipped or legacy, or in a pickle of NumPy arrays."""
    with _refusing(origin):
        content = _unpickled(data)
        content = content.get("state_dict", content)
        return {name.removeprefix("module."): _array(value) for name, value in content.items()}


def read_pickle(data: bytes, origin: str) -> Any:
    """All that such a file holds, or one of NVIDIA's, in which each network is its `__dict__`."""
    with _refusing(origin):
        return _unpickled(data)


@contextlib.contextmanager
def _refusing(origin: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged pickle can raise nearly anything
        named = re.search(r"GLOBAL (\S+)", str(error))
        cause = (
            f"it names the code {named[1]}, which is never run"
            if named
            else "it is cut short, or is not a dictionary of arrays"
        )
        remedy = "Download it again, or save only the network's state_dict()"
        if named and named[1].startswith("dnnlib.tflib"):
            remedy = "It is TensorFlow's: convert it with legacy.py of stylegan2-ada-pytorch"
        raise UserError(f"{origin} cannot be read as weights: {cause}. {remedy}.") from error


def _unpickled(data: bytes) -> Any:
    import torch

    from stylefnm_core.experts.unpickling import Flags, Unpickler, legacy_checkpoint

    if TORCH_LEGACY in data[:32]:
        return legacy_checkpoint(data)
    if not data.startswith(ZIP):
        return Unpickler(io.BytesIO(data)).load()
    with (
        warnings.catch_warnings(action="ignore"),  # about pickle protocols and typed storages
        torch.serialization.safe_globals([(Flags, "argparse.Namespace")]),
    ):
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _array(value: Any) -> NDArray[np.float32]:
    import torch

    if isinstance(value, torch.Tensor):
        return value.detach().float().numpy()
    return np.asarray(value.array, np.float32)
