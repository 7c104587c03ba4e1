"""Where a model's networks run: ONNX Runtime on a CPU, torch on a GPU."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import onnx
from numpy.typing import NDArray

from stylefnm_core.errors import UserError, unknown
from stylefnm_core.experts import onnx_file
from stylefnm_core.experts.loading import ExpertFile
from stylefnm_core.formats import BUNDLE
from stylefnm_core.inference.expert_graph import expert_graph
from stylefnm_core.inference.model import Model
from stylefnm_core.models.encoding import Recognizer


class Runtime(Protocol):
    batch: int  # how many faces are best given to it at once

    @property
    def experts(self) -> Sequence[Recognizer]: ...

    def recognizer(self, file: ExpertFile) -> Recognizer: ...

    @property
    def decode(self) -> Callable[[NDArray[np.float32]], NDArray[np.uint8]]: ...


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def runtime_on(device: str, model: Model, threads: int) -> Runtime:
    if device == "cpu":
        return OnnxRuntime(model, threads)
    if device.partition(":")[0] != "cuda":
        raise unknown("device", device, ("cpu", "cuda"))
    import torch

    from stylefnm_core.inference.torch_runtime import TorchRuntime

    if not torch.cuda.is_available():
        raise UserError("The device is cuda, but torch sees no GPU. Use the device cpu.")
    return TorchRuntime(model, device)


class OnnxRuntime:
    """Face by face: a CPU gains nothing from a batch, and so no result depends on one."""

    batch = 1

    def __init__(self, model: Model, threads: int) -> None:
        self._threads = threads
        self.experts = [*map(self.recognizer, model.experts)]
        graph = model.decoder_graph(single=True)
        length = graph.graph.input[0].type.tensor_type.shape.dim[1].dim_value
        if model.config.needs.code == "features" and length != sum(
            expert.size for expert in self.experts
        ):
            raise BUNDLE.damaged(model.folder, "its experts do not fit its decoder")
        self._decoder = _Session(graph, threads)

    def recognizer(self, file: ExpertFile) -> "_OnnxRecognizer":
        return _OnnxRecognizer(file, self._threads)

    def decode(self, features: NDArray[np.float32]) -> NDArray[np.uint8]:
        return self._decoder(features)


class _Session:
    def __init__(self, graph: onnx.ModelProto, threads: int) -> None:
        self._session = onnx_file.session(graph, threads)
        self._input = graph.graph.input[0].name

    def __call__(self, batch: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([self._session.run(None, {self._input: x[None]})[0] for x in batch])


class _OnnxRecognizer:
    def __init__(self, file: ExpertFile, threads: int) -> None:
        self.template = file.preprocessing.template
        graph = expert_graph(file)
        try:
            self.embed = _Session(graph, threads)
            probe = self.embed(np.full((1, self.template.height, self.template.width, 3), 99, "B"))
            if len(probe) != 1 or probe.size < 2 or not np.isfinite(probe).all():
                raise ValueError("it does not give one finite vector for a face")
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise UserError(
                f"{file.name} cannot be run as a recognizer: {error}. Export it again, in float32 "
                "and with standard operators."
            ) from error
        self.size = probe.size
