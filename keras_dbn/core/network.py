"""A model as plain values: its variables and how they are wired.

Keras models own the variables, and describe themselves as a `Network`. Training, inference, sampling and export work
on that, and never on the model.
"""

import dataclasses
import functools
import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_dbn.backend import ProgramCache, Tensor, backend, programs
from keras_dbn.core import parts
from keras_dbn.core.deep import DeepStack
from keras_dbn.core.machine import Machine
from keras_dbn.core.stack import Stack
from keras_dbn.couplings import Coupling
from keras_dbn.data import Adapter, Schema
from keras_dbn.units import Units

_VALUES_AT_ONCE, _MOST_SHARED_WEIGHTS = 2**24, 2**23


@dataclasses.dataclass(frozen=True)
class LevelWeights:
    """The variables of one level. `machine` gives their values at this moment."""

    visible: Units
    hidden: Units
    coupling: Coupling
    row_shape: tuple[int, ...]
    """Of the data. The coupling's is that of the states, which differs if a feature has several units."""
    variables: Mapping[str, keras.Variable]
    """By name: `kernel`, `visible_bias`, `hidden_bias`, `visible_` before each parameter, and any others."""
    learned: Mapping[str, keras.Variable]
    """Those that training changes unless they are frozen."""
    form: Units
    constants: Mapping[str, Tensor]
    """With `form`, the result of `visible.in_programs()`."""
    dtype: str
    """Of the variables."""

    def machine(self) -> Machine:
        values = {name: variable.value for name, variable in self.variables.items()}
        visible = {name.removeprefix("visible_"): one for name, one in values.items() if name.startswith("visible_")}
        visible |= {name: ops.convert_to_tensor(array) for name, array in self.constants.items()}
        sides = visible, {"bias": self.coupling.broadcast(values["hidden_bias"])}
        return Machine((self.form, self.hidden), sides, self.coupling, values["kernel"], values.get("decoder_kernel"))

    @functools.cached_property
    def constant_tensors(self) -> dict[str, Tensor]:
        """`constants` on the device, to pass to compiled programs. Not for use while one is being traced."""
        return {name: ops.convert_to_tensor(array) for name, array in self.constants.items()}

    def read(self, name: str) -> np.ndarray:
        """The visible side's bias or parameter of this name."""
        return backend.to_numpy(self.variables[f"visible_{name}"])

    def assign(self, values: Mapping[str, Tensor], is_real: bool | None = None) -> None:
        """Sets the visible side's bias or parameters by name, and `Auto`'s choice. One value may stand for all."""
        choice = {"is_real": is_real} if is_real is not None and self.visible.has_parameter("is_real") else {}
        for name, value in {**values, **choice}.items():
            weight = self.variables[f"visible_{name}"]
            weight.assign(np.broadcast_to(backend.to_numpy(value), weight.shape).astype(weight.dtype))

    def input_units(self) -> Units:
        """The type that models the input: `visible` or, if that is `Auto`, what it has chosen."""
        return self.visible.settled(self.read)

    def origin(self) -> Tensor:
        """What a tensor must lose on its way in and gain on its way out; None if nothing. See `Adapter.origin`."""
        origin = self.visible.data_origin(lambda name: self.variables[f"visible_{name}"].value)
        return None if origin is None else ops.cast(origin, self.dtype)


class Wiring(NamedTuple):
    """All that a network computes with besides its levels."""

    filling_steps: int
    """Mean-field steps to fill a gap."""
    anomalies: parts.Part = parts.error_anomalies
    """How unusual each feature is."""
    has_free_energy: bool = False
    rectifies: bool = False
    """As in `Stack`."""
    mean_field_steps: int = 0
    """As in `DeepStack`; 0 for a plain `Stack`."""


@dataclasses.dataclass(slots=True)
class Network:
    name: str
    levels: tuple[LevelWeights, ...]
    """From the input upwards."""
    wiring: Wiring
    schema: Schema | None = None
    absent: float = 0.0
    """As in `Adapter`."""
    own_programs: ProgramCache = dataclasses.field(default_factory=ProgramCache)
    """The model's own, for what cannot be shared with others."""

    def stack(self, has_gaps: bool = False) -> Stack:
        """The values of the weights at this moment."""
        first, wiring = self.levels[0], self.wiring
        machines, steps = [level.machine() for level in self.levels], wiring.filling_steps * has_gaps
        if wiring.mean_field_steps:
            return DeepStack(machines, filling_steps=steps, mean_field_steps=wiring.mean_field_steps)
        # Bounded input has no use for the linear path, which is all zeros.
        names = ("linear_encoder", "linear_decoder") if first.form.bounds is None else ()
        linear = tuple(first.variables[name].value for name in names if name in first.variables)
        return Stack(machines, linear or None, wiring.rectifies, steps)

    def with_first(self, **changes: object) -> "Network":
        """A copy with these fields of its first level replaced."""
        first = dataclasses.replace(self.levels[0], **changes)  # type: ignore[arg-type]
        return dataclasses.replace(self, levels=(first, *self.levels[1:]))

    @property
    def form(self) -> Hashable:
        """Equal for two networks whose programs differ only in the values of variables and constants."""
        return self.wiring, self.dtype, *((one.form, one.hidden, one.coupling, *one.variables) for one in self.levels)

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for level in self.levels for variable in level.variables.values()]

    @property
    def learned(self) -> list[keras.Variable]:
        return [variable for level in self.levels for variable in level.learned.values()]

    @property
    def dtype(self) -> str:
        return self.levels[0].dtype

    @property
    def adapter(self) -> Adapter:
        origin = (first := self.levels[0]).visible.data_origin(first.read)
        origin = origin if origin is not None and origin.any() else None
        return Adapter(first.row_shape, self.schema, origin, self.absent)

    @property
    def width(self) -> int:
        """Features in one row."""
        return math.prod(self.levels[0].row_shape)

    @property
    def code_shape(self) -> tuple[int, ...]:
        if self.wiring.mean_field_steps:  # every hidden layer, side by side
            return (sum(math.prod(level.coupling.code_shape) for level in self.levels),)
        return self.levels[-1].coupling.code_shape

    @property
    def row_values(self) -> int:
        """The most values that one row takes up on its way through."""
        return max(level.coupling.row_values for level in self.levels)

    def cache(self, own: ProgramCache) -> ProgramCache:
        """The cache that all models share or, for one so large that its programs should go with it, its `own`."""
        weights = sum(math.prod(level.coupling.kernel_shape) for level in self.levels)
        return programs.shared_programs if weights <= _MOST_SHARED_WEIGHTS else own

    def rows_at_once(self, wanted: int) -> int:
        """Up to `wanted`, within a bound on memory."""
        return min(wanted, max(1, _VALUES_AT_ONCE // self.row_values))
