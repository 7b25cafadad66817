"""What unit types, samplers and corruptions share: settings as dataclass fields, and lookup by name."""

import dataclasses
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import keras

register = keras.saving.register_keras_serializable(package="keras_dbn")


@dataclasses.dataclass(frozen=True)
class Part:
    """Immutable and hashable, so that compiled programs can be cached by the parts they use."""

    def get_config(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


PartType = TypeVar("PartType", bound=Part)


def resolve(identifier: Any, kind: type[PartType], names: Mapping[str, Any], argument: str) -> PartType:
    """An instance of `kind` from itself, its name or its serialised config."""
    if isinstance(identifier, dict):
        identifier = keras.saving.deserialize_keras_object(identifier)
    elif isinstance(identifier, str) and identifier.lower() in names:
        identifier = names[identifier.lower()]()
    if not isinstance(identifier, kind):
        raise ValueError(
            f"`{argument}` must be one of {list(names)} or an instance of `{kind.__module__}."
            f"{kind.__name__}`. Received: {argument}={identifier!r}"
        )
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
