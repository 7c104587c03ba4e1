"""An unpickler that knows arrays and tensors, and has a harmless stand-in for each name."""

import io
import pickle
import struct
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from torch import Tensor

STORAGES = {
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}


class Flags:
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


def _tensor(storage: Tensor, offset: int, size: Any, stride: Any, *_: Any) -> Tensor:
    return storage.as_strided(size, stride, storage.storage_offset() + offset)


def legacy_checkpoint(data: bytes) -> Any:
    """The format before torch 1.6, which torch reads only by running it. Most published weights
    are in it: a header of three pickles, the content, its storages' keys, and their bytes."""
    file = io.BytesIO(data)
    for _ in range(3):
        Unpickler(file).load()
    reader = _StorageUnpickler(file, room=len(data))
    content = reader.load()
    for key in Unpickler(file).load():
        storage = reader.storages.pop(key)
        (count,) = struct.unpack("<q", file.read(8))
        filled = file.readinto(storage.view(torch.uint8).numpy().data)
        if (count, filled) != (len(storage), storage.nbytes):
            raise EOFError(key)
    if reader.storages:
        raise EOFError(*reader.storages)
    return content


_STAND_INS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "argparse.Namespace": Flags,
    "_codecs.encode": _latin1,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.numeric._frombuffer": lambda *state: _Array().fill(*state),
    "numpy.core.multiarray.scalar": lambda kind, raw: _Array().fill(raw, kind, (), "C").array,
    "builtins.set": set,
    "__builtin__.set": set,
    "dnnlib.util.EasyDict": _Fields,
    "torch.storage._load_from_bytes": legacy_checkpoint,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    # The real one executes the source code that is stored beside the state.
    "torch_utils.persistence._reconstruct_persistent_obj": lambda meta: meta["state"],
    **{f"torch.{name}Storage": dtype for name, dtype in STORAGES.items()},
}


class Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, encoding="latin1")

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if full_name not in _STAND_INS:
            raise pickle.UnpicklingError(f"GLOBAL {full_name}")  # worded as torch words it
        return _STAND_INS[full_name]


class _StorageUnpickler(Unpickler):
    """Sets memory aside for each storage, up to `room` bytes in all."""

    def __init__(self, file: io.BytesIO, room: int) -> None:
        super().__init__(file)
        self.storages: dict[str, Tensor] = {}
        self.room = room

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, _device, count, view = saved
        if key not in self.storages:
            self.room -= count * dtype.itemsize
            if self.room < 0:
                raise EOFError(key)
            self.storages[key] = torch.empty(count, dtype=dtype)
        return self.storages[key] if view is None else self.storages[key].narrow(0, *view[1:])
