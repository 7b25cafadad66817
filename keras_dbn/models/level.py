"""`Level`: the Keras layer that owns the variables of two sides and their coupling."""

import dataclasses
import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn import units as unit_types
from keras_dbn.backend import Tensor, backend
from keras_dbn.core import LevelWeights
from keras_dbn.couplings import Coupling, Dense
from keras_dbn.data import Schema, check_kinds
from keras_dbn.planning import Place
from keras_dbn.settings import Setting, optional
from keras_dbn.units import Units

MOST_WEIGHTS = 2**30
_WEIGHT_OPTIONS = [f"{a}_{b}" for b in ("initializer", "regularizer", "constraint") for a in ("kernel", "bias")]


class Level(keras.Layer):
    """`kernel`, which its coupling shapes, `visible_bias`, `hidden_bias`, and what else the visible units need."""

    units: Any = Setting(functools.partial(settings.check_count, "units"), fixed=True)
    visible: Any = Setting(lambda given: unit_types.get(given, "visible"), fixed=True)
    hidden: Any = Setting(lambda given: unit_types.get(given, "hidden"), fixed=True)
    kernel_initializer: Any = Setting(optional(keras.initializers.get), fixed=True)
    bias_initializer: Any = Setting(optional(keras.initializers.get), fixed=True)
    kernel_regularizer: Any = Setting(keras.regularizers.get, fixed=True)
    bias_regularizer: Any = Setting(keras.regularizers.get, fixed=True)
    kernel_constraint: Any = Setting(keras.constraints.get, fixed=True)
    bias_constraint: Any = Setting(keras.constraints.get, fixed=True)
    columns: Any = Setting(optional(check_kinds), fixed=True)
    schema: Any = Setting(optional(lambda given: settings.resolve(given, Schema, {}, "schema")))
    coupling: Any = Setting(lambda given: settings.resolve(given or Dense(), Coupling, {}, "coupling"), fixed=True)
    only_stored: Any = Setting(bool)
    """Whether a sparse matrix has gaps where it stores nothing, as `fit(observed="stored")` has told it."""
    place = Place()

    def __init__(self, units: int, visible: Any, hidden: Any, **kwargs: Any) -> None:
        names = *_WEIGHT_OPTIONS, "columns", "schema", "coupling", "only_stored"
        options = {name: kwargs.pop(name, None) for name in names}
        super().__init__(**kwargs)
        for name, value in options.items():
            setattr(self, name, value)
        self.units, self.visible, self.hidden = units, visible, hidden
        self.hidden.check_width(self.units)
        if not self.visible.has_energy:
            raise ValueError(f'{self.visible} units can only be hidden. Use `visible="gaussian"` for real values.')
        if not self.hidden.can_be_hidden:
            raise ValueError(f'Only visible units can be {self.hidden}. Use `hidden="bernoulli"`.')

    def stack_on(self, below: Units) -> None:
        """Called when it is put on a level with these hidden units."""
        self.place = dataclasses.replace(self.place, below=below)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """Raises if rows of that shape do not suit the coupling."""
        if self.built:
            return input_shape[0], *self.code_shape
        if not (shape := tuple(input_shape[1:])) or None in shape:
            raise ValueError(f"`{self.name}` needs a batch axis, then axes of known size. Received: rows of {shape}")
        try:
            return input_shape[0], *self.coupling.sized(shape, units=self.units).code_shape
        except ValueError as reason:
            raise ValueError(f"`{self.name}` cannot take rows of shape {shape}: {reason}.") from None

    def _coupling_for(self, input_shape: tuple[Any, ...]) -> Coupling:
        self.compute_output_shape(input_shape)
        coupling = self.coupling.sized(self.visible.state_shape(tuple(input_shape[1:])), units=self.units)
        if coupling.fan_in * self.units > MOST_WEIGHTS:
            size = f"{coupling.fan_in:,} x {self.units:,} weights"
            raise ValueError(f"`{self.name}` would have {size}, and the limit is {MOST_WEIGHTS:,}. Use fewer units.")
        return coupling

    def _add_weights(self, input_shape: Any, seed: int, stddev: float, learns: bool = False, **others: Any) -> None:
        """Makes the variables.

        Args:
            learns: Whether those of the units' parameters that can be learned are.
            others: The arguments of `add_weight` for any further variables, by name.
        """
        coupling = self._coupling_for(input_shape)
        width, variables, learned = math.prod(coupling.row_shape), dict[str, Any](), dict[str, Any]()
        self.visible.check_width(width)

        def small_normal(shape: tuple[int, ...], dtype: str) -> Tensor:
            return ops.convert_to_tensor(np.random.default_rng(seed).normal(0, stddev, shape), dtype)

        def add(name: str, **options: Any) -> None:
            variables[name] = self.add_weight(autocast=False, name=name, **{"initializer": "zeros"} | options)
            setattr(self, name, variables[name])
            learned.update({name: variables[name]} if options.get("trainable", True) else {})

        limits = {"regularizer": self.kernel_regularizer, "constraint": self.kernel_constraint}
        add("kernel", shape=coupling.kernel_shape, initializer=self.kernel_initializer or small_normal, **limits)
        limits = {"regularizer": self.bias_regularizer, "constraint": self.bias_constraint}
        for name, size in [("visible_bias", width), ("hidden_bias", self.units)]:
            add(name, shape=(size,), initializer=self.bias_initializer or "zeros", **limits)
        for name, initial, constraint, is_learned in self.visible.parameters:
            start, trainable = keras.initializers.Constant(initial), is_learned and learns
            add(f"visible_{name}", shape=(width,), initializer=start, trainable=trainable, constraint=constraint)
        for name, options in others.items():
            add(name, **options)

        form, constants = self.visible.in_programs()
        constants = {name: array.astype(self.variable_dtype) for name, array in constants.items()}
        sides = self.visible, self.hidden, coupling, tuple(map(int, input_shape[1:]))
        self._level_weights = LevelWeights(*sides, variables, learned, form, constants, self.variable_dtype)

    def level_weights(self) -> LevelWeights:
        """The variables of a level that is built, for the parts of the package that compute."""
        weights = self._level_weights
        if weights.coupling.dtype != self.compute_dtype:
            coupling = dataclasses.replace(weights.coupling, dtype=self.compute_dtype)
            self._level_weights = weights = dataclasses.replace(weights, coupling=coupling)
        return weights

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one input row."""
        return self._level_weights.row_shape

    @property
    def code_shape(self) -> tuple[int, ...]:
        """The shape of one output row."""
        return self._level_weights.coupling.code_shape

    @property
    def absent(self) -> float:
        """What a sparse matrix means where it stores nothing: 0, or NaN for a gap."""
        return math.nan if self.only_stored else self.visible.absent

    @property
    def input_units(self) -> Units:
        """The unit type that models the input."""
        return self._level_weights.input_units() if self.built else self.visible

    # Saving. Weights are stored by name, so a file does not depend on the order they were made in.

    def save_own_variables(self, store: Any) -> None:
        for weight in self.weights:
            store[weight.name] = backend.to_numpy(weight)

    def _take_weights(self, values: dict[str, Any]) -> None:
        """Sets the weights to another level's, given by name. `Auto` units take on the type that those imply."""
        own = {weight.name: weight for weight in self.weights}
        if "visible_is_real" in own:
            starts = {f"visible_{name}": initial for name, initial, *_ in self.visible.parameters}
            values = starts | {"visible_is_real": "visible_log_std" in values} | values
        values = {name: 0 for name in own if name.startswith("linear_")} | values
        if set(values) != set(own):
            raise ValueError(
                f"`{self.name}` has the weights {sorted(own)}, but was given {sorted(values)}. "
                "Make it with the same `visible` and `tied` as the model that they came from. An RBM's `visible` is "
                "settled when it is built: read it from that model, or use `load_model`."
            )
        kept = self.visible.unpadded_rows()
        for name, weight in own.items():
            value = values[name] if np.ndim(values[name]) else np.full(weight.shape, float(values[name]))
            if kept is not None and (len(value), weight.shape[0]) == (kept.sum(), len(kept)):
                value = np.insert(value, kept.cumsum()[~kept], 0, axis=0)
            weight.assign(value)

    def load_own_variables(self, store: Any) -> None:
        saved, prefixes = list(store.keys()), ("kernel", "decoder_", "visible_", "hidden_", "linear_")
        values = {name: np.asarray(store[name]) for name in saved if name.startswith(prefixes) and "mean" not in name}
        if "real_valued" in saved and not np.asarray(store["real_valued"]):
            # Format 1 gave some levels of bounded units a scaling that they never used.
            values = {name: value for name, value in values.items() if name.endswith(("kernel", "bias"))}
        if self.built:
            self._take_weights(values)


def level_config(level: Level) -> dict[str, Any]:
    """The arguments that make any kind of level with the same units, coupling and limits on its weights."""
    names = [*_WEIGHT_OPTIONS, "activity_regularizer", "units", "visible", "hidden", "schema", "only_stored"]
    config = {name: keras.saving.serialize_keras_object(getattr(level, name)) for name in (*names, "coupling")}
    config["coupling"] = None if level.coupling == Dense() else config["coupling"]
    return config | {"columns": level.columns and list(map(list, level.columns.items()))}


def is_new(level: Level) -> bool:
    """Whether neither training nor the user has set a weight of the visible side that the data would."""
    starts = [(parameter.name, parameter.initial) for parameter in level.visible.parameters if not parameter.learned]
    starts += [("bias", 0)] * (level.bias_initializer is None)
    return not level.built or all((level.level_weights().read(name) == initial).all() for name, initial in starts)
