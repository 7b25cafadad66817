"""What a plan is made from, besides the data and the arguments of `fit`: the model, as plain values."""

import dataclasses
from typing import Literal

from keras_dbn.couplings import Coupling, Dense
from keras_dbn.rules import Rule
from keras_dbn.samplers import Masked, Sampler
from keras_dbn.units import Units

Family = Literal["rbm", "deep machine", "denoising", "autoencoder"]


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a layer stands in a stack."""

    below: Units | None = None
    """The hidden units of the layer below."""
    has_above: bool = False
    is_width: bool = False
    """Whether it stands for a bare width in `greedy_pretrain`, so that none of its settings is the user's."""


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    """A model as `fit` finds it. Units and `place` are those of its first level."""

    family: Family
    rule: Rule
    visible: Units
    hidden: Units
    couplings: tuple[Coupling, ...]
    """One for each level, with its number of units, and its row shape if it is built."""
    place: Place
    built_units: Units | None
    """If it is built, the type that models its input."""
    is_new: bool
    """Whether neither training nor the user has set a weight that the data would."""
    is_trained: bool
    is_frozen: bool
    own_optimizer: str | None
    """The optimizer in words, if the user has chosen it or its rate."""
    sampler: Sampler | Masked | None = None
    learn_variance: bool = False
    may_become_pca: bool = False
    """Whether it has a linear path, and no setting that PCA would go against."""

    @property
    def is_dense(self) -> bool:
        return isinstance(self.couplings[0], Dense)
