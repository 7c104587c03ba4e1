"""A frozen recognizer: differentiable in torch, and quick without gradients in ONNX Runtime."""

import hashlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from stylefnm_core import assets, storage
from stylefnm_core.errors import UserError
from stylefnm_core.experts import graph, onnx_file
from stylefnm_core.experts.loading import ExpertFile
from stylefnm_core.experts.preprocessing import LUMA, Preprocessing
from stylefnm_core.faces.templates import Template

CPU_BATCH = 4
DEVICE_BATCH = 128
AGREEMENT = 0.02  # of unit features; loose enough for a file that computes in float16


class Expert(nn.Module):
    """Made by `load_expert` or `open_expert`. `weights` is a self-contained ONNX file."""

    gain: Tensor
    offset: Tensor
    luma: Tensor
    size: int  # of a feature

    def __init__(self, name: str, weights: bytes, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.name, self.preprocessing, self.weights = name, preprocessing, weights
        self.sha256 = hashlib.sha256(weights).hexdigest()
        self._session: onnxruntime.InferenceSession | None = None
        mean, std = (
            torch.tensor(v).view(-1, 1, 1) for v in (preprocessing.mean, preprocessing.std)
        )
        self.register_buffer("gain", 127.5 / std, persistent=False)
        self.register_buffer("offset", (127.5 - mean) / std, persistent=False)
        self.register_buffer("luma", torch.tensor(LUMA).view(3, 1, 1), persistent=False)
        model = onnx_file.runnable(weights, name)
        self._file_batch, self._channels_last = onnx_file.input_layout(
            model, self.template, name, preprocessing.depth
        )
        self._input_type = model.graph.input[0].type.tensor_type.elem_type
        self._torch_batch = 0  # any, unless the import shows otherwise
        self.size = self._import(model)
        self.eval()

    @property
    def template(self) -> Template:
        return self.preprocessing.template

    @property
    def file(self) -> ExpertFile:
        return ExpertFile(self.name, self.weights, self.preprocessing)

    @property
    def key(self) -> str:
        return self.preprocessing.key(self.sha256)

    def forward(self, crops: Tensor) -> Tensor:
        """Unit-length float32 features of N,3,H,W RGB crops in [-1, 1]."""
        return F.normalize(_in_batches(self.network, self._scaled(crops), self._torch_batch))

    def embed(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Unit-length features of N,H,W,3 RGB crops, without gradients and in full precision."""
        return self.embed_pixels(torch.tensor(np.ascontiguousarray(crops))).cpu().numpy()

    @torch.no_grad()
    def embed_pixels(self, crops: Tensor) -> Tensor:
        """The same, left on the expert's device."""
        device = self.gain.device
        run, step = self._run_onnx, self._file_batch or CPU_BATCH
        if device.type != "cpu":
            run, step = self.forward, DEVICE_BATCH
        features = torch.empty(len(crops), self.size, dtype=torch.float32, device=device)
        with torch.autocast(device.type, enabled=False):
            for start in range(0, len(crops), step):
                pixels = crops[start : start + step].to(device)
                features[start : start + step] = run(pixels.permute(0, 3, 1, 2) / 127.5 - 1)
        return features

    def save(self, folder: str) -> dict[str, Any]:
        """The JSON record that `open_expert` takes. Weights not on the hub go into `folder`."""
        known = assets.name_of(self.sha256)
        on_hub = known if known and assets.ASSETS[known].hub_repository else None
        if not on_hub:
            storage.write(onnx_file.stored_copy(folder, self.sha256), self.weights)
        return {
            "name": self.name,
            "sha256": self.sha256,
            "preprocessing": self.preprocessing.to_json(),
            "on_hub_as": on_hub,
        }

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_session": None}

    def _scaled(self, crops: Tensor) -> Tensor:
        expected = (3, self.template.height, self.template.width)
        if crops.shape[1:] != expected:
            raise ValueError(f"{self.name} takes crops of {expected}, not {tuple(crops.shape[1:])}")
        if self.preprocessing.channels == "bgr":
            crops = crops.flip(1)
        elif self.preprocessing.channels == "grey":
            crops = (crops * self.luma).sum(1, keepdim=True)
        x = torch.addcmul(self.offset, crops, self.gain)
        x = x.contiguous(memory_format=torch.channels_last)
        return x.permute(0, 2, 3, 1) if self._channels_last else x

    def _run_onnx(self, crops: Tensor) -> Tensor:
        threads = torch.get_num_threads()
        if not self._session or self._session.get_session_options().intra_op_num_threads != threads:
            self._session = onnx_file.session(onnx_file.runnable(self.weights, self.name), threads)
        session, dtype = self._session, onnx.helper.tensor_dtype_to_np_dtype(self._input_type)

        def run(x: Tensor) -> Tensor:
            feed = {session.get_inputs()[0].name: np.ascontiguousarray(x.numpy(), dtype)}
            return torch.from_numpy(session.run(None, feed)[0])

        return F.normalize(_in_batches(run, self._scaled(crops), self._file_batch))

    @torch.no_grad()
    def _import(self, model: onnx.ModelProto) -> int:
        """Build `network`, prove it against ONNX Runtime, and return the feature length."""
        remedy = "Export the recognizer again, in float32 and with standard operators."
        if operators := graph.unsupported(model):
            raise UserError(
                f"{self.name} uses unsupported operators: {', '.join(operators)}. {remedy}"
            )
        shape = (3 if self._file_batch == 2 else 2, 3, self.template.height, self.template.width)
        probe = torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
        try:
            expected = self._run_onnx(probe)
            self._session = None
            self.network = graph.Graph(model)
            if self._file_batch and not self._agrees(probe, expected):
                self._torch_batch = self._file_batch  # the graph has its batch size built in
            agrees = torch.dist(self(probe), expected) < AGREEMENT
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise UserError(
                f"{self.name} cannot be run as a recognizer: {error}. {remedy}"
            ) from error
        if not agrees:
            raise UserError(
                f"{self.name} gives non-finite features, or others in torch than in ONNX Runtime. "
                + remedy
            )
        return expected.shape[1]

    def _agrees(self, probe: Tensor, expected: Tensor) -> bool:
        try:
            return bool(torch.dist(self(probe), expected) < AGREEMENT)
        except (RuntimeError, ValueError):
            return False


def _in_batches(run: Callable[[Tensor], Tensor], x: Tensor, size: int) -> Tensor:
    """The rows of features of `x`, from a network that takes exactly `size` images (0: any)."""
    count = len(x)
    if size and count % size:
        x = torch.cat([x, x.new_zeros(-count % size, *x.shape[1:])])
    return torch.cat([_rows(run(part), len(part)) for part in x.split(size or count)])[:count]


def _rows(output: Tensor, count: int) -> Tensor:
    rows = output.reshape(count, -1)
    if rows.shape[1] not in output.shape or rows.shape[1] < 2:
        raise ValueError(
            f"its output for {count} images is {tuple(output.shape)}, not a vector each"
        )
    return rows.float()
