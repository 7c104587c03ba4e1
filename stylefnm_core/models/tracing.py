"""Any decoder as an ONNX graph, so that its bundle draws without torch."""

import contextlib
import copy
import logging
import warnings

import torch
from torch import Tensor, nn

from stylefnm_core.models.drawer import Drawer
from stylefnm_core.models.pixels import to_levels


class _Pictures(nn.Module):
    def __init__(self, decoder: Drawer) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, features: Tensor) -> Tensor:
        return to_levels(self.decoder(features))


def traced(decoder: Drawer) -> bytes:
    """From `features` (batch x length) to `image` (batch x height x width x RGB, uint8)."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
        program = torch.onnx.export(
            _Pictures(copy.deepcopy(decoder).cpu()).eval(),
            (torch.zeros(2, decoder.inputs),),
            input_names=["features"],
            output_names=["image"],
            dynamic_shapes=({0: "batch"},),
            opset_version=18,
        )
    assert program
    model = program.model_proto
    for node in model.graph.node:  # stack traces, with the paths of whoever trained it
        del node.metadata_props[:]
    return bytes(model.SerializeToString())
