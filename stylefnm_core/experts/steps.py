"""An imported graph's steps, and the rewrites that leave fewer of them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from stylefnm_core.experts.operators import OPERATORS, TAKE_NUMBERS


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
    readers = Counter([output, *(name for step in steps for name in step.inputs)])
    makers = {step.outputs[0]: step for step in steps if readers[step.outputs[0]] == 1}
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
