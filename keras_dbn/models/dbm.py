"""The deep Boltzmann machine of Salakhutdinov and Hinton 2009."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras

from keras_dbn import samplers, settings
from keras_dbn import units as unit_types
from keras_dbn.core import Wiring, parts
from keras_dbn.models import stacks
from keras_dbn.models.dbn import check_belief_network
from keras_dbn.models.generative import Generative
from keras_dbn.models.rbm import RBMLayer
from keras_dbn.rules import Contrastive, Rule
from keras_dbn.training import update

# The lower RBM has modelled part of what the upper one found, and the two would count that twice.
_UPPER_SHARE = 0.5


@settings.register
class DeepBoltzmannMachine(Generative):
    """An undirected model with several hidden layers, which learn together.

    ```python
    dbm = kd.DeepBoltzmannMachine([500, 1000], seed=0)
    dbm.fit(x, epochs=20)
    features, samples = dbm.predict(x), dbm.sample(64)
    ```

    Calling it gives the mean-field means of all hidden layers, side by side from the lowest.

    Args:
        layers: Two or more widths or RBMs, from the input upwards. RBMs are copied into `rbms`, so `fit` never changes
            them. Hidden units must be Bernoulli, spins or categorical.
        visible: The input's unit type when the first layer is a width, as in `RBMLayer`.
        sampler: Persistent chains: a `PCD` or a `ParallelTempering`, or their names.
        mean_field_steps: Passes through the hidden layers for each row of data, in training and afterwards.
        seed: Fixes the starting weights, the shuffling, the training noise and the sequence of samples.
        **kwargs: `centered` and `columns` as in `RBMLayer`, and Keras's `name` and `dtype`.
    """

    mean_field_steps: Any = settings.Setting(lambda value: settings.check_count("mean_field_steps", value, 2), True)
    _family = "deep machine"

    def __init__(
        self,
        layers: Iterable[int | RBMLayer],
        visible: Any = "auto",
        sampler: Any = None,
        *,
        mean_field_steps: int = 3,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        listed = stacks.widths_or_layers(layers)
        columns = kwargs.pop("columns", None)
        super().__init__(seed=seed, **({"dtype": stacks.dtype_policy(listed)} | kwargs))
        self.sampler, self.mean_field_steps = sampler or samplers.PCD(5), mean_field_steps
        with keras.name_scope(self.name):  # so that a copy's weights have the paths that they get on loading
            self.rbms = listed if isinstance(layers, stacks.Owned) else self._new_levels(listed, visible)
            """The levels from the input upwards. A middle layer's bias is the sum of its two levels' biases."""
        if columns is not None:
            self.rbms[0].columns = columns
        self.learning_rule()  # refuses settings that do not go together
        if self.rbms[0].built:
            self.build((None, *self.row_shape))

    def _new_levels(self, listed: list[Any], visible: Any) -> list[RBMLayer]:
        if len(listed) < 2:
            raise ValueError(f"A deep machine needs two or more hidden layers. For one, use `RBMLayer`: {listed}")
        levels: list[RBMLayer] = []
        for index, layer in enumerate(listed):
            seed, policy = stacks.layer_seed(self.seed, index), self.dtype_policy
            if isinstance(layer, int):
                units = levels[-1].hidden if levels else unit_types.get(visible, "visible")
                if not units.generates:
                    raise ValueError(f"A deep machine must draw its input, and {units} units cannot. Use `RBMLayer`.")
                levels.append(RBMLayer(layer, units, sampler="cd", seed=seed, name=f"level_{index}", dtype=policy))
            elif isinstance(layer, RBMLayer) and layer.visible.generates and layer.hidden.group_states() is not None:
                levels.append(_copy(layer, seed, policy, is_upper=bool(index)))
            else:
                kinds = "a width, or an RBM that can draw its visible units and has discrete hidden ones"
                raise ValueError(f"`layers[{index}]` must be {kinds}. Received: {layer!r}")
        check_belief_network(levels)
        return levels

    def _levels(self) -> Sequence[RBMLayer]:
        return self.rbms

    def _wiring(self) -> Wiring:
        steps = self.rbms[0].visible.filling_steps
        return Wiring(steps, parts.energy_anomalies, mean_field_steps=self.mean_field_steps)

    def _rule(self) -> Contrastive:
        if not getattr(self.sampler, "persistent_chains", 0):
            raise ValueError(f'A deep machine needs persistent chains: "pcd" or "pt". Received: {self.sampler}')
        learns = self.rbms[0].learning_rule().learn_parameters
        return Contrastive(sampler=self.sampler, learn_parameters=learns, centered=self.centered)

    def learning_rule(self, measures: tuple[str, ...] = (), loss: Any = None) -> Rule:
        if loss is not None or self.corruption or self.activity_regularizer or "free_energy" in measures:
            raise ValueError(
                "A deep machine follows a bound on its likelihood. It takes no `loss`, `corruption` or "
                '`activity_regularizer`, and has no "free_energy".'
            )
        return super().learning_rule(measures, loss)

    def get_config(self) -> dict[str, Any]:
        layers = [keras.saving.serialize_keras_object(level) for level in self.rbms]
        return super().get_config() | {"layers": layers, "mean_field_steps": self.mean_field_steps}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        with keras.name_scope(config["name"]):  # older versions of Keras build them here, outside this model's scope
            levels = stacks.Owned(map(keras.saving.deserialize_keras_object, config["layers"]))
        return super().from_config(config | {"layers": levels})


def _copy(rbm: RBMLayer, seed: int | None, policy: keras.DTypePolicy, is_upper: bool) -> RBMLayer:
    """A level from an RBM. An upper one is scaled to keep its mean activity, and to add nothing on average below."""
    own = {"sampler": "cd", "corruption": None, "draws_input": False, "dtype": policy}
    own |= {"seed": seed if rbm.seed is None else rbm.seed}
    level = type(rbm).from_config(rbm.get_config() | own)
    if rbm.built:
        level.build((None, *rbm.row_shape))
        level.set_weights(rbm.get_weights())
    means = rbm.trainer.state.values() if rbm.trainer.is_trained else {}
    if is_upper and rbm.trainable and "hidden_mean" in means:  # it has learned alone, by chains
        machine = rbm.level_weights().machine()
        level.kernel.assign(_UPPER_SHARE * machine.kernel)
        from_above, from_below = update.shifts(machine, means["visible_mean"], means["hidden_mean"])
        level.visible_bias.assign(-_UPPER_SHARE * from_above)
        level.hidden_bias.assign(level.hidden_bias + (1 - _UPPER_SHARE) * from_below)
    return level
