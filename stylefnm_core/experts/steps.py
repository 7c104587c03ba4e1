"""An imported graph's steps, and the rewrites that leave fewer of them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from stylefnm_core.experts.operators import OPERATORS, TAKE_NUMBERS, conv_relu

_FUNCTIONS: dict[str, Callable[..., Any]] = OPERATORS | {"ConvRelu": conv_relu}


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
        result = _FUNCTIONS[self.operator](*arguments, **self.attributes)
        results = result if isinstance(result, tuple) else (result,)
        return dict(zip(self.outputs, results, strict=False))  # Dropout also names a mask


def fold_constants(steps: list[Step], constants: dict[str, Tensor]) -> list[Step]:
    """Run once, into `constants`, every step that does not depend on the input."""
    remaining = []
    for step in steps:
        if all(name in constants for name in step.inputs if name):
            constants.update(step.run([constants.get(name) for name in step.inputs]))
        else:
            remaining.append(step)
    return remaining


def fold_batch_norms(steps: list[Step], constants: dict[str, Tensor], output: str) -> list[Step]:
    """Move each batch norm into the convolution before it, unless that has another reader."""
    makers = _private_makers(steps, output)
    remaining = []
    for norm in steps:
        conv = makers.get(norm.inputs[0])
        if not (
            conv
            and (conv.operator, norm.operator) == ("Conv", "BatchNormalization")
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


def fuse_relus(steps: list[Step], output: str) -> list[Step]:
    """Make one step of a convolution, the ReLU after it and any residual sum between them."""
    makers, absorbed, fused = _private_makers(steps, output), set(), []
    for step in steps:
        before = makers.get(step.inputs[0]) if step.operator == "Relu" else None
        terms = before.inputs if before and before.operator == "Add" else step.inputs[:1]
        convs = [makers[n] for n in terms if n in makers and makers[n].operator == "Conv"]
        if before and convs:
            conv = convs[0]
            residual = [name for name in terms if name != conv.outputs[0]]
            inputs = [*conv.inputs, ""][:3] + residual
            absorbed |= {conv.outputs[0], before.outputs[0]}
            fused.append(Step("ConvRelu", inputs, step.outputs, conv.attributes))
        else:
            fused.append(step)
    return [step for step in fused if step.outputs[0] not in absorbed]


def _private_makers(steps: list[Step], output: str) -> dict[str, Step]:
    """The step that makes each value that is read only once."""
    readers = Counter([output, *(name for step in steps for name in step.inputs)])
    return {step.outputs[0]: step for step in steps if readers[step.outputs[0]] == 1}
