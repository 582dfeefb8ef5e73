"""Dataclass fields that describe themselves, so that a setting is declared once for Python, files and the CLI."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, Self, get_args, get_origin

from r3dg.errors import UsageError


def setting[T](default: T, help: str, *, low: float = 0, high: float = math.inf) -> T:
    """A field that users may set; numbers must lie in low..high."""
    return dataclasses.field(default=default, metadata={"help": help, "low": low, "high": high})


def option_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def as_typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def check_choice(field: str, value: object, choices: Any) -> None:
    """`choices` are strings, or a Literal of them."""
    if value not in (allowed := get_args(choices) or tuple(choices)):
        raise UsageError(f"{option_name(field)} is one of {', '.join(allowed)}, not {value!r}.")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checks its own values, and converts to and from JSON values."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, kind = getattr(self, field.name), field.type
            if get_origin(kind) is tuple:
                value, kind = (value,) if isinstance(value, int | str) else tuple(value), get_args(kind)[0]
                object.__setattr__(self, field.name, value)
            for item in value if isinstance(value, tuple) else [value]:
                if get_origin(kind) is Literal:
                    check_choice(field.name, item, kind)
                if kind in (int, float) and field.metadata:
                    low, high = field.metadata["low"], field.metadata["high"]
                    if not low <= item <= high:
                        raise UsageError(f"{option_name(field.name)} must lie between {low} and {high}, not {item}.")

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def updated(self, values: Mapping[str, Any]) -> Self:
        """A copy with those of `values` that are fields of this class."""
        names = {field.name for field in dataclasses.fields(self)}
        return dataclasses.replace(self, **{name: value for name, value in values.items() if name in names})
