"""Dataclass fields that describe themselves, so that a setting is declared once for Python, files and the CLI."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, Self, get_args, get_origin

from r3dg.errors import UsageError


def setting[T](default: T, help: str, *, low: float = 0, high: float = math.inf) -> T:
    """Declares a field that users may set. A number must lie between `low` and `high`."""
    return dataclasses.field(default=default, metadata={"help": help, "low": low, "high": high})


def option_name(field: str) -> str:
    """Returns a field's option on the command line, such as --batch-size."""
    return "--" + field.replace("_", "-")


def as_typed(value: object) -> str:
    """Returns a setting's value as a user would type it on the command line."""
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def check_choice(field: str, value: object, choices: Any) -> None:
    """Refuses a value that is not among `choices`, which are strings or a Literal of them."""
    allowed = get_args(choices) or tuple(choices)
    if value not in allowed:
        raise UsageError(f"{option_name(field)} is one of {', '.join(allowed)}, not {value!r}.")


def _check_value(field: dataclasses.Field, value: Any, kind: Any) -> None:
    """Refuses a value, or one item of a tuple, that is not among the field's choices or lies outside its range."""
    if get_origin(kind) is Literal:
        check_choice(field.name, value, kind)
    if kind in (int, float) and field.metadata:
        low, high = field.metadata["low"], field.metadata["high"]
        if not low <= value <= high:
            raise UsageError(f"{option_name(field.name)} must lie between {low} and {high}, not {value}.")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base of dataclasses of settings. It checks their values, and converts them to and from JSON values."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            kind = field.type
            if get_origin(kind) is tuple:  # JSON gives a list, and a user may give a single item
                value = (value,) if isinstance(value, int | str) else tuple(value)
                object.__setattr__(self, field.name, value)
                kind = get_args(kind)[0]
            items = value if isinstance(value, tuple) else [value]
            for item in items:
                _check_value(field, item, kind)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def updated(self, values: Mapping[str, Any]) -> Self:
        """Returns a copy with new `values`. Keys that are not fields of this class are ignored."""
        names = {field.name for field in dataclasses.fields(self)}
        return dataclasses.replace(self, **{name: value for name, value in values.items() if name in names})
