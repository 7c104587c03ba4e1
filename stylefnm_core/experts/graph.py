"""An ONNX graph as a frozen torch module, differentiable to its input."""

import onnx
import torch
from torch import Tensor, nn

from stylefnm_core.experts.operators import OPERATORS, as_tensor
from stylefnm_core.experts.steps import Step, fold_batch_norms, fold_constants

LAYERS = ("Conv", "Gemm", "MatMul", "BatchNormalization", "LayerNormalization")


def unsupported(model: onnx.ModelProto) -> list[str]:
    return sorted({_operator(node) for node in model.graph.node} - OPERATORS.keys())


class Graph(nn.Module):
    """Weights are buffers, left out of state dicts. Shapes stay on the host, so that a GPU is
    never waited for."""

    def __init__(self, model: onnx.ModelProto, *, fold_norms: bool = True) -> None:
        super().__init__()
        self.input, self.output = model.graph.input[0].name, model.graph.output[0].name
        constants = {
            tensor.name: as_tensor(onnx.numpy_helper.to_array(tensor))
            for tensor in model.graph.initializer
        }
        steps = fold_constants([_step(node) for node in model.graph.node], constants)
        if fold_norms:
            steps = fold_batch_norms(steps, constants, self.output)
        self.steps = steps
        self.on_device = {self.input}  # the values that depend on pixels
        self.weights: dict[str, str] = {}  # each buffer's name, by its name in the graph
        self.numbers: dict[str, Tensor] = {}
        self.rounded: dict[tuple[str, torch.device, torch.dtype], Tensor] = {}
        for step in self.steps:
            self._place(step, constants)
        last_use = {name: i for i, step in enumerate(self.steps) for name in step.inputs}
        last_use.pop(self.output, None)
        self.finished = [
            {name for name in step.inputs if last_use.get(name) == i}
            for i, step in enumerate(self.steps)
        ]

    def _place(self, step: Step, constants: dict[str, Tensor]) -> None:
        if step.operator != "Shape" and not self.on_device.isdisjoint(step.inputs):
            self.on_device.update(step.outputs)
        for position, name in enumerate(step.inputs):
            if name not in constants:
                continue
            if not self._is_device_operand(step, position):
                self.numbers[name] = constants[name]
            elif name not in self.weights:
                self.weights[name] = f"weight{len(self.weights)}"
                self.register_buffer(self.weights[name], _laid_out(constants[name]), False)

    def unfreeze(self) -> bool:
        """Make parameters of the layers' weights, biases and gains. Tells whether there are any."""
        for step in self.steps:
            for name in step.inputs[1:3] if step.operator in LAYERS else ():
                if name in self.weights:
                    weight = getattr(self, self.weights[name]).detach()
                    delattr(self, self.weights[name])
                    setattr(self, self.weights[name], nn.Parameter(weight.contiguous().clone()))
        return bool(self.learned())

    def learned(self) -> dict[str, nn.Parameter]:
        """The parameters, by their names in the ONNX graph."""
        own = dict(self.named_parameters())
        return {name: own[held] for name, held in self.weights.items() if held in own}

    def _is_device_operand(self, step: Step, position: int) -> bool:
        return step.outputs[0] in self.on_device and step.takes_tensor(position)

    def _weight(self, name: str, step: Step) -> Tensor:
        """Autocast would round a convolution's weights again in every pass."""
        weight: Tensor = getattr(self, self.weights[name])
        kind = weight.device.type
        mixed = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        if not (mixed and step.operator == "Conv") or isinstance(weight, nn.Parameter):
            return weight
        key = name, weight.device, torch.get_autocast_dtype(kind)
        if key not in self.rounded:
            self.rounded[key] = weight.to(key[2])
        return self.rounded[key]

    def forward(self, x: Tensor) -> Tensor:
        values = {self.input: x, **self.numbers}
        for step, finished in zip(self.steps, self.finished, strict=True):
            operands = [values.get(name) for name in step.inputs]
            for position, name in enumerate(step.inputs):
                if name and name not in self.on_device and self._is_device_operand(step, position):
                    operand = self._weight(name, step) if name in self.weights else values[name]
                    operands[position] = operand.to(x.device, non_blocking=True)
            values.update(step.run(operands))
            for name in finished:
                values.pop(name, None)
        return values[self.output]


def _laid_out(weight: Tensor) -> Tensor:
    layout = torch.channels_last if weight.ndim == 4 else torch.contiguous_format
    return weight.contiguous(memory_format=layout)


def _operator(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _step(node: onnx.NodeProto) -> Step:
    attributes = {}
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            value = onnx.numpy_helper.to_array(value)
        attributes[attribute.name] = value.decode() if isinstance(value, bytes) else value
    if node.op_type == "Split":
        attributes["num_outputs"] = len(node.output)
    return Step(_operator(node), list(node.input), list(node.output), attributes)
