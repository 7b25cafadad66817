"""Centering (Montavon and Müller 2012): a better-conditioned step for the same model.

Units that are never negative make every weight into a unit move together. Writing the fields as
(v - mean) kernel + bias removes that. The optimizer steps in those coordinates; the variables stay plain.
"""

import contextlib
from collections.abc import Iterator, Sequence

from keras import ops

from keras_dbn.backend import Tensor
from keras_dbn.weights import TiedWeights


def _shifts(level: TiedWeights, v_mean: Tensor, h_mean: Tensor) -> tuple[Tensor, Tensor]:
    """How far the centered visible and hidden biases lie above the plain ones."""
    return ops.matmul(level.down_kernel(), h_mean), ops.matmul(v_mean, level.kernel)


@contextlib.contextmanager
def centered(
    levels: Sequence[TiedWeights], means: Sequence[Sequence[Tensor]], gradients: dict[int, Tensor]
) -> Iterator[None]:
    """Centers `gradients` for the optimizer step that it encloses, then converts the biases back.

    The biases must be free to follow the kernel, so a level with a frozen weight or a bias constraint is left plain.
    """
    chosen = [
        (level, v_mean, h_mean)
        for level, (v_mean, h_mean) in zip(levels, means, strict=False)
        if level.bias_constraint is None and all(weight.trainable for weight in level.learned_weights())
    ]
    for level, v_mean, h_mean in chosen:
        up, down = id(level.kernel), id(level.down_kernel())
        gradients[up] = gradients[up] - v_mean[:, None] * gradients[id(level.hidden_bias)]
        gradients[down] = gradients[down] - gradients[id(level.visible_bias)][:, None] * h_mean
    before = [_shifts(*entry) for entry in chosen]
    yield
    for entry, old_shifts in zip(chosen, before, strict=True):
        for bias, old, new in zip(
            (entry[0].visible_bias, entry[0].hidden_bias), old_shifts, _shifts(*entry), strict=True
        ):
            bias.assign(bias + (old - new))
