"""What an RBM and a deep Boltzmann machine share: chains, samples and filling in."""

import math
from collections.abc import Sequence
from typing import Any

import keras

from keras_dbn import samplers, settings
from keras_dbn.models.base import Model
from keras_dbn.sampling import filling

MOST_SAMPLED_VALUES = 2**30


class Generative(Model):
    """A model whose stack is one undirected machine."""

    sampler: Any = settings.Setting(samplers.get)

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
        generator, key = self.trainer.generator(), self.trainer.sampling_key(seed)
        check_sample_size(num_samples, [self])
        settings.check_count("steps", steps)
        if given is None:
            sampler = sampler or (None if start is None else self.sampler)  # not what a watch has turned it into
            return self.network.adapter.for_user(generator.sample(num_samples, steps, sampler, start, mean, key))
        if sampler is not None or start is not None or mean:
            raise ValueError("`given` does not go with `sampler`, `start` or `mean`.")
        return filling.sample_given(generator, given, num_samples, steps, key)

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
        rows, key = filling.read_exactly(self.network, x, observed), self.trainer.sampling_key(seed)
        if probabilities:
            if num_samples is not None:
                raise ValueError("Ask for `probabilities` or for `num_samples`, not both.")
            return filling.class_probabilities(self.trainer.generator(), x, rows, steps, key)
        if num_samples is not None:
            check_sample_size(settings.check_count("num_samples", num_samples) * (rows.count or 1), [self])
        return filling.impute(self.trainer.generator(), x, observed, rows, num_samples, steps, key)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"sampler": keras.saving.serialize_keras_object(self.sampler)}


def check_sample_size(count: int, models: Sequence[Model]) -> None:
    width = max(math.prod(model.row_shape) for model in models)
    if settings.check_count("num_samples", count) * width > MOST_SAMPLED_VALUES:
        limit = f"more than the {MOST_SAMPLED_VALUES:,} that one call returns"
        raise ValueError(f"{count:,} rows of {width} values are {limit}. Draw them in several calls.")
