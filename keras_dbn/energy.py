"""The energy of an RBM and its Gibbs step, as functions of tensors.

    E(v, h) = self_energy(v) + self_energy(h) - v·visible_bias - h·hidden_bias - vᵀ kernel h

An inverse temperature β blends those parameters with a base model of independent units: at β = 0 the
visible field is `base_bias` and the hidden field is 0.
"""

from typing import NamedTuple

from keras import ops

from keras_dbn import backend
from keras_dbn.backend import Tensor
from keras_dbn.noise import Noise
from keras_dbn.units import Units


class Machine(NamedTuple):
    """An RBM's parameters at one moment. Visible states are flat and standardised."""

    visible: Units
    hidden: Units
    kernel: Tensor
    visible_bias: Tensor
    hidden_bias: Tensor
    base_bias: Tensor
    product_dtype: str

    def hidden_field(self, v: Tensor) -> Tensor:
        return backend.product(v, self.kernel, self.product_dtype) + self.hidden_bias

    def visible_field(self, h: Tensor) -> Tensor:
        return backend.product(h, self.kernel, self.product_dtype, transpose_b=True) + self.visible_bias

    def _tempered(self, visible_field: Tensor, beta: Tensor) -> Tensor:
        return visible_field if beta is None else self.base_bias + beta * (visible_field - self.base_bias)

    def sample_hidden(self, hidden_field: Tensor, noise: Noise, beta: Tensor = None) -> Tensor:
        return self.hidden.sample(hidden_field if beta is None else beta * hidden_field, noise)

    def sample_visible(self, h: Tensor, noise: Noise, beta: Tensor = None) -> Tensor:
        return self.visible.sample(self._tempered(self.visible_field(h), beta), noise)

    def sample_base(self, count: int, noise: Noise) -> Tensor:
        return self.visible.sample(ops.broadcast_to(self.base_bias, (count, self.kernel.shape[0])), noise)

    def gibbs_step(self, h: Tensor, noise: Noise) -> Tensor:
        return self.sample_hidden(self.hidden_field(self.sample_visible(h, noise)), noise)

    def free_energy(self, v: Tensor, hidden_field: Tensor, beta: Tensor = None) -> Tensor:
        """-log Σ_h exp(-E(v, h)) for each row, given the untempered `hidden_field(v)`."""
        return (
            self.visible.self_energy(v)
            - ops.sum(v * self._tempered(self.visible_bias, beta), axis=-1)
            - self.hidden.log_normalizer(hidden_field if beta is None else beta * hidden_field)
        )

    def free_energy_drop(self, v: Tensor, hidden_field: Tensor, old_beta: Tensor, new_beta: Tensor) -> Tensor:
        """How far `free_energy` falls from one β to another, without subtracting two large visible terms."""
        visible = ops.sum(v * (self.visible_bias - self.base_bias), axis=-1) * (new_beta - old_beta)[:, 0]
        normalizer = self.hidden.log_normalizer
        return visible + (normalizer(new_beta * hidden_field) - normalizer(old_beta * hidden_field))

    def swapped(self) -> "Machine":
        """The same distribution with the two sides exchanged."""
        return Machine(
            self.hidden,
            self.visible,
            ops.transpose(self.kernel),
            self.hidden_bias,
            self.visible_bias,
            ops.zeros_like(self.hidden_bias),
            self.product_dtype,
        )

    def complete(self, v: Tensor, steps: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Fills the NaN entries of `v` by Gibbs sampling with the others held.

        Returns the last sample, and the conditional mean averaged over the last three quarters of the steps.
        """
        missing = ops.isnan(v)
        burn_in, noise_at = steps // 4, noise.by_step()

        def step(i: Tensor, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            state, total = carry
            draws = noise_at(i)
            field = self.visible_field(self.sample_hidden(self.hidden_field(state), draws))
            total = total + ops.cast(i >= burn_in, v.dtype) * self.visible.mean(field)
            return ops.where(missing, self.visible.sample(field, draws), state), total

        start = ops.where(missing, self.visible.mean(self.base_bias), v)
        sample, total = backend.loop(steps, step, (start, ops.zeros_like(v)))
        return sample, ops.where(missing, total / ops.cast(steps - burn_in, v.dtype), v)
