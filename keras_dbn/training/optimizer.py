"""The default optimizer."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Tensor

# A quintic that drives every singular value to about 1 (Jordan et al. 2024). Its cost is the cube of the shorter side.
_QUINTIC, _ROUNDS, _WIDEST_ORTHOGONAL = (3.4445, -4.775, 2.0315), 4, 256
_TYPICAL_ADAM_STEP = 0.2


@settings.register
class DecayingAdam(keras.optimizers.Adam):
    """Adam whose rate rises over the first `warmup` of each `fit`, then falls linearly to zero.

    `learning_rate` is the peak. It stays an ordinary variable, so `ReduceLROnPlateau` can lower it.
    `kernel_decay` is AdamW's weight decay, on kernels only. Outside this package's `fit` the rate is constant.

    With `orthogonal=True`, a kernel that has at most 256 inputs or outputs moves equally far along each singular
    direction of its momentum, as in Muon. That takes fewer steps, and pays where a step is dear, as with convolutions.
    """

    def __init__(
        self,
        learning_rate: float = 0.01,
        warmup: float = 0.05,
        kernel_decay: float = 0.0,
        orthogonal: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.warmup, self.orthogonal = settings.check_between("warmup", warmup, 0, 1), bool(orthogonal)
        self.kernel_decay = settings.check_between("kernel_decay", kernel_decay, 0, np.inf)
        self.lr_scale = self.add_variable((), "ones", name="lr_scale")
        """The current share of the peak rate, which `fit` sets at every step."""

    def _is_orthogonal(self, variable: Tensor) -> bool:
        return self.orthogonal and 1 < min([math.prod(variable.shape[:-1]), *variable.shape[-1:]]) <= _WIDEST_ORTHOGONAL

    def build(self, var_list: list[keras.Variable]) -> None:
        if not self.built:
            super().build(var_list)
            add = self.add_variable_from_reference
            self._drifts = [add(one, "drift") if self._is_orthogonal(one) else None for one in var_list]

    def lr_scale_at(self, progress: np.ndarray) -> np.ndarray:
        """The share of the peak rate at `progress`, which runs from 0 to 1 over a `fit`."""
        return np.clip(np.minimum(progress / max(self.warmup, 1e-12), (1 - progress) / (1 - self.warmup)), 0, 1)

    def decay_kernels(self, variables: list[Tensor], learning_rate: Tensor, decay: Tensor) -> None:
        """One step of weight decay of this strength, on those of the variables that are kernels."""
        for kernel in (variable for variable in variables if len(variable.shape) > 1):
            rate, scale, strength = (ops.cast(one, kernel.dtype) for one in (learning_rate, self.lr_scale, decay))
            self.assign(kernel, kernel * (1 - rate * scale * strength))

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        rate, shape = ops.cast(learning_rate, variable.dtype) * ops.cast(self.lr_scale, variable.dtype), variable.shape
        if self.kernel_decay:
            self.decay_kernels([variable], learning_rate, self.kernel_decay)
        if not self._is_orthogonal(variable):
            super().update_step(gradient, variable, rate)
            return
        # Keras's guide to writing an optimizer finds slots in this way.
        drift = self._drifts[self._get_variable_index(variable)]
        self.assign(drift, self.beta_1 * drift + gradient)
        step = _orthogonalized(ops.reshape(gradient + self.beta_1 * drift, (-1, shape[-1])))
        self.assign_sub(variable, rate * ops.reshape(step, shape))

    def get_config(self) -> dict[str, Any]:
        own = {"warmup": self.warmup, "kernel_decay": self.kernel_decay, "orthogonal": self.orthogonal}
        return super().get_config() | own


def _orthogonalized(step: Tensor) -> Tensor:
    """Newton-Schulz iterations, on the small Gram matrix rather than on `step` itself."""
    if step.shape[0] < step.shape[1]:
        return ops.transpose(_orthogonalized(ops.transpose(step)))
    step = ops.divide_no_nan(step, ops.max(ops.abs(step)))
    (a, b, c), gram = _QUINTIC, ops.transpose(step) @ step
    size, identity = ops.sqrt(ops.sum(gram * gram)) + 1e-12, ops.eye(step.shape[1], dtype=ops.dtype(step))
    gram, total = gram / size, None
    for left in reversed(range(_ROUNDS)):
        factor = a * identity + b * gram + c * (gram @ gram)
        total, gram = factor if total is None else total @ factor, factor @ gram @ factor if left else gram
    return step @ total * (_TYPICAL_ADAM_STEP * ops.sqrt(step.shape[0] / size))
