"""The variables of one level: two sides and their coupling."""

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
from keras_dbn.couplings import Coupling, Dense
from keras_dbn.data.layout import Layout
from keras_dbn.data.schema import Schema, check_kinds
from keras_dbn.data.survey import Survey
from keras_dbn.machine import Machine
from keras_dbn.settings import Setting, optional
from keras_dbn.units import Units, auto

MOST_WEIGHTS = 2**30
# Wider frames of numbers are images, spectra or embeddings more often than tables.
_MOST_NUMBER_COLUMNS = 200
_WEIGHT_OPTIONS = [
    f"{weight}_{option}" for option in ("initializer", "regularizer", "constraint") for weight in ("kernel", "bias")
]
_replaced = functools.lru_cache(256)(dataclasses.replace)  # every call of a model asks for its coupling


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
    _is_below_another = _is_above_relu = False
    """Set when it joins a stack, for what it settles on before it is built."""

    def __init__(self, units: int, visible: Any, hidden: Any, **kwargs: Any) -> None:
        options = {name: kwargs.pop(name, None) for name in (*_WEIGHT_OPTIONS, "columns", "schema")}
        only_stored, coupling = kwargs.pop("only_stored", False), kwargs.pop("coupling", None) or Dense()
        super().__init__(**kwargs)
        self._only_stored, self._unsized = only_stored, settings.resolve(coupling, Coupling, {}, "coupling")  # type: ignore[type-abstract]
        for name, value in options.items():
            setattr(self, name, value)
        self.units, self.visible, self.hidden = units, visible, hidden
        self.hidden.check_width(self.units)
        if not self.visible.has_energy:
            raise ValueError(f'{self.visible} units can only be hidden. Use `visible="gaussian"` for real values.')
        if isinstance(self.hidden, unit_types.Auto | unit_types.Table) or not self.hidden.generates:
            raise ValueError(f'Only visible units can be {self.hidden}. Use `hidden="bernoulli"`.')

    def _code_shape_for(self, shape: tuple[Any, ...]) -> tuple[int, ...]:
        """For rows of this shape. Raises if they do not suit."""
        if not shape or None in shape:
            raise ValueError(f"`{self.name}` needs a batch axis, then axes of known size. Received: rows of {shape}")
        try:
            return self._sized(tuple(map(int, shape))).code_shape
        except ValueError as reason:
            raise ValueError(f"`{self.name}` cannot take rows of shape {shape}: {reason}.") from None

    def _coupling_for(self, shape: tuple[Any, ...]) -> Coupling:
        self._code_shape_for(shape)
        width = len(self.visible.state_features(math.prod(shape)))
        coupling = self._sized(tuple(map(int, shape)) if width == math.prod(shape) else (width,))
        if coupling.fan_in * self.units > MOST_WEIGHTS:
            raise ValueError(
                f"`{self.name}` would have {coupling.fan_in:,} x {self.units:,} weights, and the limit is "
                f"{MOST_WEIGHTS:,}. Use fewer units or features."
            )
        return coupling

    def _sized(self, state_shape: tuple[int, ...]) -> Coupling:
        return _replaced(self._unsized, dtype=self.compute_dtype, row_shape=state_shape, units=self.units)

    @property
    def _coupling(self) -> Coupling:
        return self._sized(tuple(self._state_shape))

    def _add_weights(
        self, input_shape: tuple[Any, ...], seed: int, stddev: float, tied: bool = True, learn_parameters: bool = False
    ) -> None:
        coupling = self._coupling_for(input_shape[1:])
        shape, width, learned = coupling.kernel_shape, math.prod(coupling.row_shape), []
        self.visible.check_width(width)
        self._row_shape, self._state_shape = tuple(map(int, input_shape[1:])), coupling.row_shape

        def add(name: str, shape: tuple[int, ...], initializer: Any, trainable: bool = True, **rules: Any) -> None:
            weight = self.add_weight(shape, initializer, trainable=trainable, autocast=False, name=name, **rules)
            setattr(self, name, weight)
            learned.extend([name] * trainable)

        def small_normal(shape: tuple[int, ...], dtype: str) -> Tensor:
            return ops.convert_to_tensor(np.random.default_rng(seed).normal(0, stddev, shape), dtype)

        kernel_rules = {"regularizer": self.kernel_regularizer, "constraint": self.kernel_constraint}
        bias_rules = {"regularizer": self.bias_regularizer, "constraint": self.bias_constraint}
        add("kernel", shape, self.kernel_initializer or small_normal, **kernel_rules)
        add("visible_bias", (width,), self.bias_initializer or "zeros", **bias_rules)
        add("hidden_bias", (self.units,), self.bias_initializer or "zeros", **bias_rules)
        for name, initial, constraint, is_learned in self.visible.parameters:
            start = keras.initializers.Constant(initial)
            add(f"visible_{name}", (width,), start, is_learned and learn_parameters, constraint=constraint)
        if not tied:
            add("decoder_kernel", shape, "zeros", **kernel_rules)
            self.decoder_kernel.assign(self.kernel)
        self._learned_names = tuple(learned)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one input row."""
        return tuple(self._row_shape)

    @property
    def code_shape(self) -> tuple[int, ...]:
        """The shape of one output row."""
        return self._coupling.code_shape

    @property
    def input_units(self) -> Units:
        """The unit type that models the input."""
        return self.visible.settled(self._read_visible) if self.built else self.visible

    def _read_visible(self, name: str) -> np.ndarray:
        return backend.to_numpy(getattr(self, f"visible_{name}"))

    def _layout(self) -> Layout:
        origin = self.visible.data_origin(self._read_visible)
        return Layout(self.row_shape, self.schema, origin if origin is not None and origin.any() else None)

    def _absent(self) -> float:
        """What a sparse matrix means where it stores nothing."""
        return math.nan if self._only_stored else self.visible.absent

    def _origin(self) -> Tensor:
        """What a tensor must lose on its way in and gain on its way out. For other data, `_layout` does that."""
        origin = self.visible.data_origin(lambda name: getattr(self, f"visible_{name}").value)
        return None if origin is None else ops.cast(origin, self.variable_dtype)

    def _learned(self) -> dict[str, keras.Variable]:
        """The weights that training changes unless they are frozen."""
        return {name: getattr(self, name) for name in self._learned_names}

    def _machine(self) -> Machine:
        """The current weights."""
        visible = {name: getattr(self, f"visible_{name}").value for name, *_ in [("bias",), *self.visible.parameters]}
        coupling = self._coupling
        return Machine(
            (self.visible, self.hidden),
            (visible, {"bias": coupling.spread(self.hidden_bias.value)}),
            coupling,
            self.kernel.value,
            self.decoder_kernel.value if "decoder_kernel" in self._learned_names else None,
        )

    # Starting values from the data.

    def _is_new(self) -> bool:
        """Whether neither training nor the user has set anything that the data would."""
        starts = [(parameter.name, parameter.initial) for parameter in self.visible.parameters if not parameter.learned]
        starts += [("bias", 0)] * (self.bias_initializer is None)
        return not self.built or all((self._read_visible(name) == initial).all() for name, initial in starts)

    def _takes_origin(self) -> bool:
        kind = unit_types.Distant if self.built else unit_types.Gaussian
        return (
            (isinstance(self.visible, kind) or self.visible == unit_types.Table()) and self.trainable and self._is_new()
        )

    def _prefers_table(self) -> bool:
        """Whether even a frame of numbers alone should get `Table` units."""
        return self.visible == unit_types.Table()

    def _may_only_predict(self) -> bool:
        """Whether automatic units may be of a type that has no energy."""
        return not self.built

    def _find_schema(self, frame: Any) -> Schema:
        return self.schema or Schema.of(frame, self.columns, self._prefers_table())

    def _needs_table(self, survey: Survey, schema: Schema | None) -> bool:
        if self.built or self.visible != unit_types.Auto() or not schema:
            return self.visible == unit_types.Table()
        is_narrow = len(schema.used) <= _MOST_NUMBER_COLUMNS
        return not schema.is_plain or (self._prefers_table() and is_narrow and not auto.choose(survey).bounds)

    def _units_for(self, survey: Survey, layout: Layout) -> Units:
        """For a level that is new."""
        if self._needs_table(survey, layout.schema):
            return unit_types.Table.of(survey, layout.schema, layout.origin)
        if isinstance(self.visible, unit_types.Table):
            return self.visible
        if layout.origin is not None:
            return unit_types.Distant()
        if self.visible == unit_types.Auto():
            return (auto.choose_sparse(survey) if self._may_only_predict() else None) or auto.choose(survey)
        initial = {parameter.name: np.full(1, parameter.initial) for parameter in self.visible.parameters}
        return self.visible.settled(self._read_visible if self.built else initial.__getitem__)

    def _settle(self, units: Units, survey: Survey | None = None) -> None:
        """Called before `build` with the units that the data needs. `Auto` covers bits and real values."""
        if self.visible != unit_types.Auto() or not isinstance(units, unit_types.Bernoulli | unit_types.Gaussian):
            self.visible = units

    def _stack_on(self, below: Units) -> None:
        """Called before `build`, with the hidden units of the level below."""

    def _weighs_features_alike(self) -> bool:
        """Whether real values that share a unit should keep their relative sizes."""
        return self.visible == unit_types.Auto()

    def _starting_values(self, units: Units, survey: Survey, layout: Layout) -> Units:
        values = units.start(survey) | (
            {"origin": layout.origin} if layout.origin is not None and units.parameters else {}
        )
        # A ReLU unit that is hardly ever on has a tiny spread, which must not become its scale.
        if units.bounds is None and (
            self._is_above_relu or (self._weighs_features_alike() and auto.shares_one_unit(survey))
        ):
            values["scale"] = auto.one_scale(survey)
        return units.at(values)

    def _assign_visible(self, units: Units) -> None:
        """Sets the parameters that `units` has values for."""
        values = dict(units.values) | ({"is_real": units.bounds is None} if self.visible == unit_types.Auto() else {})
        for name, value in values.items():
            weight = getattr(self, f"visible_{name}")
            if name != "bias" or (self.bias_initializer is None and weight.trainable):
                weight.assign(np.broadcast_to(backend.to_numpy(value), weight.shape).astype(weight.dtype))

    # Saving. Weights are stored by name, so a file does not depend on the order they were made in.

    def _level_config(self) -> dict[str, Any]:
        names = [*_WEIGHT_OPTIONS, "activity_regularizer", "units", "visible", "hidden", "schema"]
        config = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in names}
        return config | {
            "only_stored": self._only_stored,
            "coupling": None if self._unsized == Dense() else keras.saving.serialize_keras_object(self._unsized),
            "columns": self.columns and list(map(list, self.columns.items())),
        }

    def _save_weights_to(self, store: Any) -> None:
        for weight in self.weights:
            store[weight.name] = backend.to_numpy(weight)

    def _take_weights(self, values: dict[str, Any]) -> None:
        """From another level's weights by name. `Auto` units take on the type that those imply."""
        own = {weight.name: weight for weight in self.weights}
        if self.visible == unit_types.Auto():
            values = {f"visible_{name}": initial for name, initial, *_ in self.visible.parameters} | (
                {"visible_is_real": "visible_log_std" in values} | values
            )
        values = {name: 0 for name in own if name.startswith("linear_")} | values
        if set(values) != set(own):
            raise ValueError(
                f"`{self.name}` has the weights {sorted(own)}, but was given {sorted(values)}. "
                "Make it with the same `visible` and `tied` as the model that they came from. An RBM's `visible` is "
                "settled when it is built: read it from that model, or use `load_model`."
            )
        for name, weight in own.items():
            weight.assign(values[name] if np.ndim(values[name]) else np.full(weight.shape, float(values[name])))

    def _load_weights_from(self, store: Any) -> None:
        saved, prefixes = list(store.keys()), ("kernel", "decoder_", "visible_", "hidden_", "linear_")
        values = {name: np.asarray(store[name]) for name in saved if name.startswith(prefixes) and "mean" not in name}
        if "real_valued" in saved and not np.asarray(store["real_valued"]):
            # Format 1 gave some levels of bounded units a scaling that they never used.
            values = {name: value for name, value in values.items() if name.endswith(("kernel", "bias"))}
        self._take_weights(values)
