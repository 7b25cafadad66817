"""The deep belief network of Hinton, Osindero and Teh 2006."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import keras
import numpy as np

from keras_dbn import settings
from keras_dbn.core import Wiring, parts
from keras_dbn.models import stacks
from keras_dbn.models.base import Model
from keras_dbn.models.generative import check_sample_size
from keras_dbn.models.rbm import RBMLayer
from keras_dbn.sampling import chains


@settings.register
class DeepBeliefNetwork(Model):
    """A generative model over a stack of RBMs: the top one is undirected, and the rest point downwards.

    ```python
    rbms = [kd.RBMLayer(500), kd.RBMLayer(500), kd.RBMLayer(2000)]
    kd.greedy_pretrain(rbms, x, epochs=10)
    digits = kd.DeepBeliefNetwork(rbms).sample(64)
    ```

    It holds the layers themselves, not copies. Calling it gives the top layer's hidden means.

    Args:
        layers: `RBMLayer`s from the input upwards. Each one's visible units must be of the same type as
            the hidden units below.
    """

    _family = "rbm"

    def __init__(self, layers: Iterable[RBMLayer], **kwargs: Any) -> None:
        rbms = stacks.widths_or_layers(layers)
        super().__init__(**({"dtype": stacks.dtype_policy(rbms)} | kwargs))
        check_belief_network(rbms)
        self.rbms = rbms
        """The layers from the input upwards."""
        if rbms[0].built:
            self.build((None, *rbms[0].row_shape))

    @property
    def built(self) -> bool:
        return hasattr(self, "rbms") and all(rbm.built for rbm in self.rbms)

    @built.setter
    def built(self, value: bool) -> None:
        """Keras sets this; the layers decide it, and may be trained after this model is made."""

    def _levels(self) -> Sequence[RBMLayer]:
        return self.rbms

    def _rule(self) -> NoReturn:
        raise ValueError(
            "A belief network learns one layer at a time. Call `keras_dbn.greedy_pretrain(dbn.rbms, x)`. "
            "To fine-tune it, put it in a `keras.Sequential` model or an `UnrolledAutoencoder(dbn.rbms)`."
        )

    def _wiring(self) -> Wiring:
        anomalies = parts.energy_anomalies if self.rbms[-1].hidden.has_energy else parts.error_anomalies
        return Wiring(self.rbms[0].visible.filling_steps, anomalies)

    def _training_state(self) -> dict[str, np.ndarray]:
        return {}  # the layers hold it all

    def sample(
        self, num_samples: int, steps: int = 1000, *, sampler: Any = None, mean: bool = False, seed: int | None = None
    ) -> np.ndarray:
        """Runs the top RBM's chains, then samples each layer below. Arguments are as in `RBMLayer.sample`."""
        (*lower, top), network = self.rbms, self.network
        check_sample_size(num_samples, self.rbms)
        states = top.sample(num_samples, steps, sampler=sampler, mean=mean and not lower, seed=seed)
        if not lower:
            return states
        x = chains.top_down(network.stack().levels[:-1], states, mean, top.trainer.sampling_key(seed))
        return network.adapter.for_user(x)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"layers": [keras.saving.serialize_keras_object(rbm) for rbm in self.rbms]}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return super().from_config(config | {"layers": map(keras.saving.deserialize_keras_object, config["layers"])})


def check_belief_network(layers: Sequence[keras.Layer]) -> None:
    for index, layer in enumerate(layers):
        if not isinstance(layer, RBMLayer):
            raise ValueError(
                f"A deep belief network is made of `RBMLayer`s, but `layers[{index}]` is {layer!r}, "
                "which defines no distribution. `UnrolledAutoencoder` takes mixed stacks."
            )
    stacks.link(layers)
    for lower, upper in itertools.pairwise(layers):
        if lower.hidden != upper.visible:
            raise ValueError(
                f"This stack is not a deep belief network: `{lower.name}` has {lower.hidden} hidden units but "
                f"`{upper.name}` has {upper.visible} visible units. They are one layer, so they must match. "
                "Set `visible`, or train the stack with `greedy_pretrain`."
            )
