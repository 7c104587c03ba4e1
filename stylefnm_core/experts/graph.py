"""An ONNX graph as a frozen torch module, differentiable to its input."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from stylefnm_core.experts.operators import OPERATORS, TAKE_NUMBERS, as_tensor


@dataclass
class Step:
    operator: str
    inputs: list[str]  # an empty name is an optional input left out
    outputs: list[str]
    attributes: dict[str, Any]

    def takes_tensor(self, position: int) -> bool:
        return position == 0 or self.operator not in TAKE_NUMBERS

    def run(self, operands: list[Tensor | None]) -> dict[str, Tensor]:
        arguments = [
            operand if operand is None or self.takes_tensor(position) else operand.tolist()
            for position, operand in enumerate(operands)
        ]
        result = OPERATORS[self.operator](*arguments, **self.attributes)
        results = result if isinstance(result, tuple) else (result,)
        return dict(zip(self.outputs, results, strict=False))  # Dropout also names a mask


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
        steps = _fold_constants([_step(node) for node in model.graph.node], constants)
        self.steps = _fold_batch_norms(steps, constants, self.output) if fold_norms else steps
        self.on_device = {self.input}  # the values that depend on pixels
        self.weights: dict[str, str] = {}  # each buffer's name, by its name in the graph
        self.numbers: dict[str, Tensor] = {}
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

    def _is_device_operand(self, step: Step, position: int) -> bool:
        return step.outputs[0] in self.on_device and step.takes_tensor(position)

    def forward(self, x: Tensor) -> Tensor:
        values = {self.input: x, **self.numbers}
        for step, finished in zip(self.steps, self.finished, strict=True):
            operands = [values.get(name) for name in step.inputs]
            for position, name in enumerate(step.inputs):
                if name and name not in self.on_device and self._is_device_operand(step, position):
                    is_weight = name in self.weights
                    operand = getattr(self, self.weights[name]) if is_weight else values[name]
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


def _fold_constants(steps: list[Step], constants: dict[str, Tensor]) -> list[Step]:
    """Run once, into `constants`, every step that does not depend on the input."""
    remaining = []
    for step in steps:
        if all(name in constants for name in step.inputs if name):
            constants.update(step.run([constants.get(name) for name in step.inputs]))
        else:
            remaining.append(step)
    return remaining


def _fold_batch_norms(steps: list[Step], constants: dict[str, Tensor], output: str) -> list[Step]:
    """Move each batch norm into the convolution before it, unless that has another reader."""
    readers = Counter([output, *(name for step in steps for name in step.inputs)])
    makers = {step.outputs[0]: step for step in steps}
    remaining = []
    for norm in steps:
        conv = makers.get(norm.inputs[0])
        if not (
            conv
            and (conv.operator, norm.operator) == ("Conv", "BatchNormalization")
            and readers[conv.outputs[0]] == 1
            and all(name in constants for name in conv.inputs[1:] + norm.inputs[1:] if name)
        ):
            remaining.append(norm)
            continue
        scale, shift, mean, variance = (constants[name].double() for name in norm.inputs[1:])
        weight, *bias = (constants[name].double() for name in conv.inputs[1:] if name)
        gain = scale / (variance + norm.attributes.get("epsilon", 1e-5)).sqrt()
        conv.outputs = norm.outputs[:1]
        conv.inputs[1:] = [f"{conv.outputs[0]} weight", f"{conv.outputs[0]} bias"]
        constants[conv.inputs[1]] = (weight * gain[:, None, None, None]).float()
        constants[conv.inputs[2]] = (shift + (sum(bias) - mean) * gain).float()
    return remaining
