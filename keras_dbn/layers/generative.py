"""What an RBM and a deep Boltzmann machine share: chains, samples and filling in."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_dbn import chains, samplers, settings
from keras_dbn.backend import Tensor, backend
from keras_dbn.data.rows import Rows, pad
from keras_dbn.data.survey import Survey
from keras_dbn.layers import filling
from keras_dbn.layers.generators import ByChains
from keras_dbn.machine import Machine, Stack
from keras_dbn.models.base import Model
from keras_dbn.training.contrastive import with_base
from keras_dbn.training.defaults import LAYER_EPSILON

MOST_SAMPLED_VALUES = 2**30
_STRONGEST_FIRST_DECAY = 1.5


class Generative(Model):
    """A model whose stack is one undirected machine."""

    sampler: Any = settings.Setting(samplers.get)
    _first_round_updates = 2000

    @property
    def _drawing(self) -> ByChains:
        return ByChains(self)

    def _is_generative(self) -> bool:
        """Whether training aims at the likelihood."""
        return True

    def _suited(self, sampler: samplers.Sampler) -> samplers.Sampler:
        return sampler

    def _check_chains_divide(self) -> None:
        if self.sampler.persistent_chains % (devices := self._replicas.count):
            raise ValueError(f"`num_chains` must be a multiple of the {devices} devices. Received: {self.sampler}")

    def _optimizer_settings(self) -> dict[str, Any]:
        return {"warmup": 0.02, "kernel_decay": 0.02, "beta_1": 0.5, "beta_2": 0.99, "epsilon": LAYER_EPSILON}

    def _before_first_update(self, survey: Survey, searches: bool) -> None:
        # Chance correlations between units grow with their number over that of the rows.
        coupling = self._levels()[0]._coupling
        self._trainer.kernel_decay = min(coupling.fan_in / coupling.positions / survey.num_rows, _STRONGEST_FIRST_DECAY)

    def _held_out_score(self, rows: Rows) -> float:
        return self._drawing.held_out_score(rows)

    def _least_gain(self, score: float) -> float:
        # Longer training seldom hurts the likelihood, and the estimate is about this noisy.
        return -0.1 if self._is_generative() else super()._least_gain(score)

    def _anomalies(self, stack: Stack, x: Tensor) -> Tensor:
        return self._drawing.anomalies(stack, x)

    def _generator(self) -> Machine:
        """The current weights, with the base model that chains start from."""
        self._require_built()
        return with_base(self._stack().machine, self._trainer.state.values())

    def _has_chains(self) -> bool:
        return bool(self.sampler.persistent_chains and self._trainer.state.step_count())

    def _starting_states(self, count: int, key: np.ndarray) -> Tensor:
        """Hidden states to sample from: the training chains, which have mixed already, if any."""
        if not self._has_chains():
            return chains.from_base_rates(self._generator(), count, key)
        rule: Any = self._rule()
        return pad(backend.to_numpy(rule.sampler.positions(self._trainer.state.values())), count)

    def _sampling_key(self, seed: int | None) -> np.ndarray:
        self._require_built()
        return self._trainer.state.sampling_key(seed, self.seed is not None)

    def sample(
        self,
        num_samples: int,
        steps: int = 1000,
        *,
        given: Any = None,
        sampler: Any = None,
        start: Any = None,
        mean: bool = False,
        seed: int | None = None,
    ) -> Any:
        """Draws rows from the model, as a frame if it learned from one. The model does not change.

        By default chains are annealed from independent units and then jump between modes, so that each mode gets
        its share. With `sampler` or `start`, each row comes from one plain chain instead, as it does for a model
        of more than 131,072 weights that has training chains to start from. A model that learned by masked prediction
        draws one column after another.

        Args:
            num_samples: How many rows to draw.
            steps: Gibbs steps for each chain.
            given: Values to hold fixed: a dictionary by column name, or one row with NaN for what is free.
            sampler: "pcd" for Gibbs sampling, "pt" or a `ParallelTempering` to temper. Without `start`, chains
                start where training left its own.
            start: Rows to start the chains at, used in turn.
            mean: Return the last step's visible means, which make smoother pictures.
            seed: Fixes this call. Without it, a seeded layer continues its own sequence.
        """
        key, layout = self._sampling_key(seed), self._levels()[0]._layout()
        check_sample_size(num_samples, [self])
        settings.check_count("steps", steps)
        if given is None:
            return layout.for_user(self._drawing.sample(num_samples, steps, sampler, start, mean, key))
        if sampler is not None or start is not None or mean:
            raise ValueError("`given` does not go with `sampler`, `start` or `mean`.")
        return filling.sample_given(self, given, num_samples, steps, key)

    def impute(
        self,
        x: Any,
        observed: Any = "nan",
        *,
        num_samples: int | None = None,
        probabilities: bool = False,
        steps: int = 100,
        seed: int | None = None,
    ) -> Any:
        """Fills the gaps with the best guess, and keeps every known cell. A frame comes back as a frame.

        The best guess is a number's conditional mean, rounded as its column is, and the likeliest class.

        Args:
            x: Rows with gaps. What stands in a gap is never read.
            observed: A mask that is True where `x` is known, for every entry or for one row; "nan"; or "stored".
            num_samples: If given, return this many draws instead: a list of frames, or an array of shape
                (rows, num_samples, *row_shape).
            probabilities: Return a dictionary instead, with a frame of class probabilities for each column of classes.
            steps: Gibbs steps for each chain, if the model uses chains.
            seed: Fixes this call.
        """
        settings.check_count("steps", steps)
        key, rows = self._sampling_key(seed), self._inference.read(x, strict=True, observed=observed)
        if probabilities:
            if num_samples is not None:
                raise ValueError("Ask for `probabilities` or for `num_samples`, not both.")
            return filling.class_probabilities(self, x, rows, steps, key)
        if num_samples is not None:
            check_sample_size(settings.check_count("num_samples", num_samples) * (rows.count or 1), [self])
        return filling.impute(self, x, observed, rows, num_samples, steps, key)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"sampler": keras.saving.serialize_keras_object(self.sampler)}


def check_sample_size(count: int, models: Sequence[Model]) -> None:
    width = max(math.prod(model.row_shape) for model in models)
    if settings.check_count("num_samples", count) * width > MOST_SAMPLED_VALUES:
        raise ValueError(
            f"{count:,} rows of {width} values are more than the {MOST_SAMPLED_VALUES:,} that one call returns. "
            "Draw them in several calls."
        )
