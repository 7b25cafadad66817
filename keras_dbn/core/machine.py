"""Two sides and their coupling, with the values of their weights. All the field maths is here.

    E(v, h) = self_energy(v) + self_energy(h) - v·visible_bias - h·hidden_bias - h·up(kernel, v)

An inverse temperature β blends those parameters with a base model of independent units: at β = 0 the
visible field is `base_bias` and the hidden field is 0.
"""

import dataclasses
from typing import NamedTuple

from keras import ops

from keras_dbn.backend import Noise, Tensor, backend
from keras_dbn.couplings import Coupling, Reversed
from keras_dbn.units import Units


class Machine(NamedTuple):
    """One level at one moment. `v` and `h` are flat states; `x` is flat data, in its own units."""

    units: tuple[Units, Units]
    """Visible, then hidden."""
    values: tuple[dict[str, Tensor], dict[str, Tensor]]
    """Each side's bias and parameters."""
    coupling: Coupling
    kernel: Tensor
    decoder_kernel: Tensor = None
    """Takes the place of `kernel` on the way down, in an untied autoencoder."""
    base_bias: Tensor = None
    """The visible field of the base model. Only tempering, annealing and filling in need it."""

    @property
    def visible(self) -> Units:
        return self.units[0].at(self.values[0])

    @property
    def hidden(self) -> Units:
        return self.units[1].at(self.values[1])

    @property
    def visible_bias(self) -> Tensor:
        return self.values[0]["bias"]

    @property
    def hidden_bias(self) -> Tensor:
        return self.values[1]["bias"]

    @property
    def down_kernel(self) -> Tensor:
        return self.kernel if self.decoder_kernel is None else self.decoder_kernel

    @property
    def widths(self) -> tuple[int, int]:
        return self.visible_bias.shape[-1], self.hidden_bias.shape[-1]

    @property
    def dtype(self) -> str:
        return ops.dtype(self.visible_bias)

    def at_full_precision(self) -> "Machine":
        return self._replace(coupling=dataclasses.replace(self.coupling, dtype=self.dtype))

    def swapped(self) -> "Machine":
        """The same distribution with its two sides exchanged."""
        return Machine(self.units[::-1], self.values[::-1], Reversed(self.coupling), self.kernel)

    # Fields.

    def hidden_field(self, v: Tensor) -> Tensor:
        return self.coupling.up(self.kernel, v) + self.hidden_bias

    def visible_field(self, h: Tensor) -> Tensor:
        return self.coupling.down(self.down_kernel, h) + self.visible_bias

    def data_mean(self, visible_field: Tensor) -> Tensor:
        return self.visible.restore(self.visible.mean(visible_field))

    def data_losses(self, x: Tensor, visible_field: Tensor, observed: Tensor = None) -> Tensor:
        """The reconstruction loss of each feature of `x`; 0 where it is not `observed`."""
        losses = self.visible.loss(self.visible.target(x), visible_field)
        return losses if observed is None else losses * ops.cast(observed, x.dtype)

    # Energies.

    def _tempered(self, visible_field: Tensor, beta: Tensor) -> Tensor:
        return visible_field if beta is None else self.base_bias + beta * (visible_field - self.base_bias)

    def free_energy(self, v: Tensor, hidden_field: Tensor, beta: Tensor = None) -> Tensor:
        """-log Σ_h exp(-E(v, h)) for each row, given the untempered `hidden_field(v)`."""
        visible = self.visible.self_energy(v) - ops.sum(v * self._tempered(self.visible_bias, beta), axis=-1)
        return visible - self.hidden.log_normalizer(hidden_field if beta is None else beta * hidden_field)

    def free_energy_drop(self, v: Tensor, hidden_field: Tensor, old_beta: Tensor, new_beta: Tensor) -> Tensor:
        """How far `free_energy` falls from one β to another, without subtracting two large visible terms."""
        visible = ops.sum(v * (self.visible_bias - self.base_bias), axis=-1) * (new_beta - old_beta)[:, 0]
        normalizer = self.hidden.log_normalizer
        return visible + (normalizer(new_beta * hidden_field) - normalizer(old_beta * hidden_field))

    # Gibbs sampling.

    def sample_hidden(self, hidden_field: Tensor, noise: Noise, beta: Tensor = None) -> Tensor:
        return self.hidden.sample(hidden_field if beta is None else beta * hidden_field, noise)

    def sample_visible(self, h: Tensor, noise: Noise, beta: Tensor = None) -> Tensor:
        return self.visible.sample(self._tempered(self.visible_field(h), beta), noise)

    def sample_base(self, count: int, noise: Noise) -> Tensor:
        return self.visible.sample(ops.broadcast_to(self.base_bias, (count, self.widths[0])), noise)

    def sweep(self, h: Tensor, noise: Noise) -> Tensor:
        return self.sample_hidden(self.hidden_field(self.sample_visible(h, noise)), noise)

    def jump(self, h: Tensor, landmarks: Tensor, noise: Noise) -> Tensor:
        """A Metropolis-Hastings move between modes, which Gibbs steps cannot make.

        It proposes from the mixture of p(h | field) over `landmarks`, hidden fields that do not depend on `h`.
        """
        count, choices = h.shape[0], landmarks.shape[0]
        picked = ops.minimum(ops.cast(noise.uniform(h[:, 0]) * choices, backend.index), choices - 1)
        proposed = self.hidden.sample(ops.take(landmarks, picked, axis=0), noise)
        both = ops.concatenate([h, proposed])
        log_p = ops.sum(both * self.hidden_bias, axis=1) + self.visible.log_normalizer(self.visible_field(both))
        log_q = ops.logsumexp(both @ ops.transpose(landmarks) - self.hidden.log_normalizer(landmarks), axis=1)
        odds = log_p - log_q
        return ops.where((ops.log(noise.uniform(h[:, 0])) < odds[count:] - odds[:count])[:, None], proposed, h)

    def complete(self, v: Tensor, observed: Tensor, steps: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Fills the entries of `v` that are not `observed`, by Gibbs sampling with the others clamped.

        Returns the last sample, and the conditional mean averaged over the last three quarters of the steps.
        """
        burn_in, noise_at = steps // 4, noise.by_step()

        def step(i: Tensor, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            state, total = carry
            draws = noise_at(i)
            field = self.visible_field(self.sample_hidden(self.hidden_field(state), draws))
            total = total + ops.cast(i >= burn_in, v.dtype) * self.visible.mean(field)
            return ops.where(observed, state, self.visible.sample(field, draws)), total

        start = ops.where(observed, v, self.visible.mean(self.base_bias))
        sample, total = backend.loop(steps, step, (start, ops.zeros_like(v)))
        return sample, ops.where(observed, v, total / ops.cast(steps - burn_in, v.dtype))
