"""Starting values of the weights."""

import math

from keras_dbn.backend import Tensor
from keras_dbn.couplings import Coupling
from keras_dbn.data import Adapter, DataStats
from keras_dbn.rules import MaskedPrediction, Rule
from keras_dbn.units import Bernoulli, Units

_SMALL_STDDEV, _MASKED_STDDEV = 0.01, 0.05
_NARROW = 12
# Units that start mostly off learn parts of the input. From one half, they learn diffuse patterns.
_ACTIVITY = 0.1


def layer_stddev(rule: Rule, visible: Units, hidden: Units, coupling: Coupling) -> float:
    """The standard deviation of the kernel of a layer that will be pretrained."""
    if isinstance(rule, MaskedPrediction):
        return _MASKED_STDDEV
    # From small weights, all the units of a narrow RBM learn the largest modes, and the rest merge.
    diversity = min(1, _NARROW / math.prod(coupling.code_shape)) ** 2
    diversity *= rule.aims_at_likelihood(visible, hidden) and hidden == Bernoulli()
    return max(2.4 * diversity / math.sqrt(coupling.fan_in), _SMALL_STDDEV)


def block_stddev(hidden: Units, coupling: Coupling) -> float:
    """Glorot's, for an autoencoder that is not pretrained. A sigmoid's slope of 1/4 needs four times as much."""
    fan_out = coupling.links / math.prod(coupling.row_shape)
    return (4 if hidden == Bernoulli() else 1) * math.sqrt(2 / (coupling.fan_in + fan_out))


def hidden_bias(hidden: Units, sparsity: float | None) -> float:
    """That of a layer that will be pretrained."""
    activity = sparsity or _ACTIVITY
    return math.log(activity / (1 - activity)) if hidden == Bernoulli() else 0.0


def visible_values(units: Units, stats: DataStats, adapter: Adapter, shares_scale: bool) -> dict[str, Tensor]:
    """The visible side's bias and parameters, by name."""
    values = units.start(stats) | ({"scale": stats.pooled_std} if shares_scale else {})
    return values | ({"origin": adapter.origin} if adapter.origin is not None and units.parameters else {})
