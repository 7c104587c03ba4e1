"""Pickled weights, read as plain arrays without running any code that they name."""

import contextlib
import io
import pickle
import re
import warnings
from collections import OrderedDict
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
    with warnings.catch_warnings(action="ignore"):  # about pickle protocols and typed storages
        if data.startswith(ZIP) or TORCH_LEGACY in data[:32]:
            return _torch_load(data)
        return _Unpickler(io.BytesIO(data), encoding="latin1").load()


def _torch_load(data: bytes) -> Any:
    import torch

    with torch.serialization.safe_globals([(_Flags, "argparse.Namespace")]):
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _tensor(stored: Any, *layout: Any) -> Any:
    import torch

    return torch.empty(0, dtype=stored.dtype).set_(stored.untyped()).as_strided(*layout)


def _array(value: Any) -> NDArray[np.float32]:
    import torch

    if isinstance(value, torch.Tensor):
        return value.detach().float().numpy()
    return np.asarray(value.array, np.float32)


class _Flags:
    """Stands in for the command line that training scripts save beside their weights."""


class _Fields(dict[str, Any]):
    """Stands in for NVIDIA's EasyDict."""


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


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        stand_ins = {
            "collections.OrderedDict": OrderedDict,
            "_codecs.encode": _latin1,
            "numpy.dtype": _Dtype,
            "numpy.ndarray": _Array,
            "numpy.core.multiarray._reconstruct": _Array,
            "numpy.core.numeric._frombuffer": lambda *state: _Array().fill(*state),
            "numpy.core.multiarray.scalar": lambda kind, raw: (
                _Array().fill(raw, kind, (), "C").array
            ),
            "builtins.set": set,
            "__builtin__.set": set,
            "dnnlib.util.EasyDict": _Fields,
            "torch.storage._load_from_bytes": lambda data: _torch_load(data),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "torch._utils._rebuild_tensor_v2": lambda stored, offset, size, stride, *_: _tensor(
                stored, size, stride, offset
            ),
            # The real one executes the source code that is stored beside the state.
            "torch_utils.persistence._reconstruct_persistent_obj": lambda meta: meta["state"],
        }
        if full_name not in stand_ins:
            raise pickle.UnpicklingError(f"GLOBAL {full_name}")  # worded as torch words it
        return stand_ins[full_name]
