"""`Plan`: what a `fit` chose and why, as plain values that print and save."""

import dataclasses
import textwrap
from typing import Any, Self

GIVEN = "as given"
# In characters.
_WIDTH, _MOST_NAMES = 120, 2000


@dataclasses.dataclass(frozen=True)
class Choice:
    """One decision. Setting `argument` overrides it."""

    value: Any
    reason: str
    argument: str

    def __str__(self) -> str:
        return f"{self.value}: {self.reason} [{self.argument}]"


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the first `fit` chose, and why. Print it. Each member but the first two is a `Choice`, or None."""

    num_rows: int
    row_shape: tuple[int, ...]
    split: Choice
    units: Choice
    outliers: Choice | None
    rule: Choice
    optimizer: Choice
    batch_size: Choice
    length: Choice
    columns: dict[Any, Choice]
    """For a frame, each column's kind, by its name."""

    def lines(self) -> list[str]:
        """One for the data, one for each choice, and one for each group of alike columns."""
        found = [("data", f"{self.num_rows:,} rows of shape {self.row_shape}")]
        found += [(name.replace("_", " "), str(one)) for name, one in vars(self).items() if isinstance(one, Choice)]
        for choice in dict.fromkeys(self.columns.values()):
            names = ", ".join(repr(name) for name, own in self.columns.items() if own == choice)
            found.append(("columns", f"{textwrap.shorten(names, _MOST_NAMES)} as {choice}"))
        return [textwrap.fill(f"  {name:12}{text}", _WIDTH, subsequent_indent=" " * 14) for name, text in found]

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def after(self, earlier: "Plan") -> "Plan":
        """This plan of a model that an `earlier` one has set up, with that one's reasons for what it settled."""
        rule = earlier.rule if earlier.rule.value == self.rule.value else self.rule
        return dataclasses.replace(self, units=earlier.units, rule=rule)

    def get_config(self) -> dict[str, Any]:
        config = dataclasses.asdict(self)
        return config | {"columns": list(config["columns"].items())}  # JSON would turn a number into a string

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        choices = {name: Choice(**value) for name, value in config.items() if isinstance(value, dict)}
        columns = {name: Choice(**value) for name, value in config["columns"]}
        config = config | choices | {"row_shape": tuple(config["row_shape"]), "columns": columns}
        return cls(**config)
