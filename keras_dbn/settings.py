"""Settings: checks of plain values, and the components that are given by name, config or instance."""

import dataclasses
import logging
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, dataclass_transform

import keras

register = keras.saving.register_keras_serializable(package="keras_dbn")
log = logging.getLogger("keras_dbn")
_Class = TypeVar("_Class", bound=type)


@dataclasses.dataclass(frozen=True)
class Component:
    """A unit type, coupling, sampler or corruption. It is nothing but its fields, so equal ones can share a program."""

    def get_config(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: keras.saving.serialize_keras_object(value) for name, value in fields.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        fields = {name: keras.saving.deserialize_keras_object(value) for name, value in config.items()}
        return cls(**{name: _hashable(value) for name, value in fields.items()})


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def component(cls: _Class) -> _Class:
    """Makes a subclass of `Component` a frozen dataclass, and registers it so that saved models find it."""
    return register(dataclasses.dataclass(frozen=True)(cls))


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def resolve(identifier: Any, kind: type | tuple[type, ...], names: Mapping[str, Any], argument: str) -> Any:
    """An instance of `kind` from itself, its name or its serialised config."""
    if isinstance(identifier, dict):
        identifier = keras.saving.deserialize_keras_object(identifier)
    elif isinstance(identifier, str) and identifier.lower() in names:
        identifier = names[identifier.lower()]()
    if not isinstance(identifier, kind):
        kinds = f"one of {list(names)} or an instance of `{(kind[0] if isinstance(kind, tuple) else kind).__name__}`"
        raise ValueError(f"`{argument}` must be {kinds}. Received: {argument}={identifier!r}")
    return identifier


def check_count(argument: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"`{argument}` must be an integer of at least {minimum}. Received: {argument}={value!r}")
    return int(value)


def check_between(argument: str, value: Any, low: float, high: float) -> float:
    """Requires `low <= value < high`."""
    if not isinstance(value, numbers.Real) or not low <= float(value) < high:
        raise ValueError(f"`{argument}` must be a number in [{low}, {high}). Received: {argument}={value!r}")
    return float(value)


def passes(check: Callable[..., object], *args: Any) -> bool:
    """Whether `check(*args)` raises no `ValueError`."""
    try:
        check(*args)
    except ValueError:
        return False
    return True


def file_name(name: str) -> str:
    """A layer's name as one harmless part of a path."""
    return re.sub(r"[^\w-]", "_", name)


class Setting:
    """An attribute of a layer that is checked whenever it is set. A `fixed` one is refused once there are weights."""

    def __init__(self, check: Callable[[Any], Any] = lambda value: value, fixed: bool = False) -> None:
        self._check, self._fixed = check, fixed

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, layer: keras.Layer, value: Any) -> None:
        if self._fixed and self._name in vars(layer) and layer.built:
            raise AttributeError(f"`{self._name}` cannot change once `{layer.name}` has weights. Make a new model.")
        vars(layer)[self._name] = self._check(value)


def optional(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else check(value)
