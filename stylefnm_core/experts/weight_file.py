"""Pickled weights, read as plain arrays without running any code that they name."""

import io
import pickle
import re
import warnings
from collections import OrderedDict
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
    import torch

    try:
        if data.startswith(ZIP) or TORCH_LEGACY in data[:32]:
            with warnings.catch_warnings(action="ignore"):  # about pickle protocols
                content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        else:
            content = _ArrayUnpickler(io.BytesIO(data), encoding="latin1").load()
        content = content.get("state_dict", content)
        return {name.removeprefix("module."): _array(value) for name, value in content.items()}
    except Exception as error:  # a damaged pickle can raise nearly anything
        named = re.search(r"GLOBAL (\S+)", str(error))
        cause = (
            f"it names the code {named[1]}, which is never run"
            if named
            else "it is cut short, or is not a dictionary of arrays"
        )
        raise UserError(
            f"{origin} cannot be read as weights: {cause}. Download it again, or save only the "
            "network's state_dict()."
        ) from error


def _array(value: Any) -> NDArray[np.float32]:
    import torch

    if isinstance(value, torch.Tensor):
        return value.detach().float().numpy()
    return np.asarray(value.array, np.float32)


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order


class _Array:
    """Stands in for `numpy.ndarray`, whose own unpickling can be made to trust raw pointers."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.fill(data, dtype, shape, "F" if fortran else "C")

    def fill(self, data: Any, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> "_Array":
        raw = _latin1(data) if isinstance(data, str) else data  # Python 2 pickled bytes as text
        self.array = np.frombuffer(raw, dtype.code).reshape(shape, order=order)
        return self


def _latin1(text: str = "", *_: Any) -> bytes:
    return text.encode("latin1")


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        stand_ins = {
            "collections.OrderedDict": OrderedDict,
            "_codecs.encode": _latin1,
            "numpy.dtype": _Dtype,
            "numpy.ndarray": _Array,
            "numpy.core.multiarray._reconstruct": _Array,
            "numpy.core.numeric._frombuffer": lambda *state: _Array().fill(*state),
        }
        if full_name not in stand_ins:
            raise pickle.UnpicklingError(f"GLOBAL {full_name}")  # worded as torch words it
        return stand_ins[full_name]
