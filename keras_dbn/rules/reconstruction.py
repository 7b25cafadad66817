"""How denoising layers (Vincent et al. 2008) and autoencoders learn."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_dbn.backend import Noise, Tensor, backend
from keras_dbn.core import Machine, Pass, Stack
from keras_dbn.data import Batch
from keras_dbn.rules.base import Measurement, Rule, State, Step, batch_mean, normalized


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reconstruction(Rule):
    """The gradient of a loss between the clean rows and what the stack rebuilds from corrupted ones."""

    def step(self, stack: Stack, batch: Batch, state: State, noise: Noise) -> Step:
        levels, weight, (rows, width) = stack.levels, normalized(batch.weight), ops.shape(batch.x)
        v = self._corrupt(levels[0], batch, _states(stack, batch), noise)
        # Differentiating a sum rather than a mean keeps float16 gradients clear of underflow.
        is_half = levels[0].coupling.dtype == "float16"
        scale = ops.cast(rows * (1 if self.loss is None else width), v.dtype) if is_half else 1

        def objective(nudges: list[Tensor]) -> tuple[Tensor, Any]:
            up = stack.up(v, nudges[: len(levels)])
            down = stack.down(up.output, nudges[len(levels) :])
            losses = self._losses(levels[0], batch, down)
            total = ops.sum(losses * weight) + self._activity_penalty(_activities(levels, up, down), batch.weight)
            total += self._sparsity_penalty(levels[-1], up.output, up.fields[-1], weight)
            return total * scale, (up, down, losses)

        # Differentiating for the fields, not the weights, lets one product cover both uses of a tied kernel.
        widths = [level.widths[side] for side in (1, 0) for level in levels]
        zeros = [ops.zeros((rows, units), v.dtype) for units in widths]
        errors, (up, down, losses) = backend.gradients(objective, zeros)
        gradients = map(_weight_gradients, levels, up.inputs, errors, down.inputs, errors[len(levels) :])
        unscaled = [{name: gradient / scale for name, gradient in level.items()} for level in gradients]
        means = [[batch_mean(rows, weight) for rows in taken] for taken in zip(up.inputs, down.inputs, strict=True)]
        return Step(unscaled, means, lambda _: self._measurement(stack, batch, up, down, losses))

    def measure(self, stack: Stack, batch: Batch, state: State, noise: Noise) -> Measurement:
        up = stack.up(_states(stack, batch))
        down = stack.down(up.output)
        return self._measurement(stack, batch, up, down, self._losses(stack.levels[0], batch, down))

    def _losses(self, first: Machine, batch: Batch, down: Pass) -> Tensor:
        if self.loss is None:
            observed = None if batch.observed is None else ops.logical_not(ops.isnan(batch.clean))
            return ops.sum(first.data_losses(batch.clean, down.fields[0], observed), axis=1)
        return self.loss(*_compared(first, batch, down))

    def _measurement(self, stack: Stack, batch: Batch, up: Pass, down: Pass, losses: Tensor) -> Measurement:
        penalty = self._logged_penalty(_activities(stack.levels, up, down), batch.weight)
        return Measurement(*_compared(stack.levels[0], batch, down), {"loss": losses + penalty})


def _states(stack: Stack, batch: Batch) -> Tensor:
    """The batch's visible states, with gaps filled as they will be in use."""
    steps = 0 if batch.observed is None else stack.levels[0].visible.filling_steps
    return dataclasses.replace(stack, filling_steps=steps).states(batch.x)


def _compared(first: Machine, batch: Batch, down: Pass) -> tuple[Tensor, Tensor]:
    """The target and the output. In a gap the target is the output, so that it adds no error."""
    output = first.visible.sized(down.output, batch.x)
    if batch.observed is None:
        return batch.clean, output
    return ops.where(ops.isnan(batch.clean), ops.stop_gradient(output), batch.clean), output


def _activities(levels: Sequence[Machine], up: Pass, down: Pass) -> list[Tensor]:
    hidden = [level.visible.restore(v) for level, v in zip(levels[1:], up.inputs[1:], strict=True)]
    return [*hidden, up.output, down.output]


def _weight_gradients(level: Machine, v: Tensor, up_error: Tensor, h: Tensor, down_error: Tensor) -> dict[str, Tensor]:
    """A level's gradients, from its inputs on the way up (`v`) and down (`h`) and the gradients of its two fields."""
    if level.decoder_kernel is None:
        factors = {"kernel": (ops.concatenate([v, down_error]), ops.concatenate([up_error, h]))}
    else:
        factors = {"kernel": (v, up_error), "decoder_kernel": (down_error, h)}
    biases = {"hidden_bias": ops.sum(up_error, axis=0), "visible_bias": ops.sum(down_error, axis=0)}
    return biases | {name: level.coupling.gradient(*pair) for name, pair in factors.items()}
