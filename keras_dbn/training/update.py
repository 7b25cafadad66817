"""From a rule's gradients to new weights: regularizers, centering and the optimizer.

Units that are never negative make every weight into a unit move together. Centering (Montavon and Müller 2012)
writes the fields as (v - mean) kernel + bias. The optimizer steps in those coordinates; the variables stay plain.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_dbn.backend import Tensor, backend
from keras_dbn.machine import Machine
from keras_dbn.training.rule import Step


def apply(optimizer: keras.Optimizer, levels: Sequence[Any], step: Step, centered: bool, extra_decay: Tensor) -> None:
    pairs, shifted = [], []
    for level, given, means in zip(levels, step.gradients, step.means, strict=True):
        learned, coupling = level._learned(), level._coupling
        given = given | {"hidden_bias": coupling.positions * coupling.pooled(given["hidden_bias"])}
        gradients = {name: _regularized(given[name], weight) for name, weight in learned.items() if weight.trainable}
        # The biases must be free to follow the kernel.
        if centered and len(gradients) == len(learned) and level.bias_constraint is None:
            gradients = _centered(level._machine(), gradients, *means)
            shifted.append((level, means, shifts(level._machine(), *means)))
        if not level.visible.learns_bias and "visible_bias" in gradients:
            gradients["visible_bias"] *= 0
        pairs += [(optimizer.scale_loss(gradient), learned[name]) for name, gradient in gradients.items()]
    if getattr(optimizer, "kernel_decay", 0):
        rate = ops.cast(optimizer.learning_rate, "float32") * ops.cast(optimizer.pace, "float32") * extra_decay
        for _, weight in pairs:
            if len(weight.shape) > 1:
                weight.assign(weight.value * ops.cast(1 - rate, weight.dtype))
    optimizer.apply(*map(list, zip(*pairs, strict=True)))
    for level, means, before in shifted:
        after = shifts(level._machine(), *means)
        for bias, old, new in zip((level.visible_bias, level.hidden_bias), before, after, strict=True):
            bias.assign(bias + (old - new))


def _regularized(gradient: Tensor, weight: keras.Variable) -> Tensor:
    if not weight.regularizer:
        return gradient
    return gradient + backend.input_gradient(weight.regularizer, backend.read(weight)) / backend.replica_count()


def _centered(machine: Machine, gradients: dict[str, Tensor], v_mean: Tensor, h_mean: Tensor) -> dict[str, Tensor]:
    result, down = dict(gradients), "decoder_kernel" if "decoder_kernel" in gradients else "kernel"
    coupling = machine.coupling
    hidden = coupling.spread(gradients["hidden_bias"] / coupling.positions)
    result["kernel"] = result["kernel"] - coupling.row_gradient(v_mean, hidden)
    result[down] = result[down] - coupling.row_gradient(gradients["visible_bias"], h_mean)
    return result


def shifts(machine: Machine, v_mean: Tensor, h_mean: Tensor) -> tuple[Tensor, Tensor]:
    """How far the centered visible and hidden biases lie above the plain ones."""
    coupling = machine.at_full_precision().coupling
    hidden = coupling.pooled(coupling.up(machine.kernel, v_mean[None])[0])
    return coupling.down(machine.down_kernel, h_mean[None])[0], hidden
