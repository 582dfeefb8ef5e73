"""Options that several commands share, and options made from settings classes."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from r3dg.settings import Settings, option_name

Decorator = Callable[[Any], Any]
PATH = click.Path(path_type=Path, readable=False)


class Several(click.ParamType):
    """Values separated by commas."""

    def __init__(self, item: click.ParamType) -> None:
        self.item, self.name = item, f"{item.name},..."

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple:
        return tuple(self.item.convert(part.strip(), param, ctx) for part in value.split(","))


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Only what the user typed, so that presets and checkpoints can supply the rest."""
    return {name: value for name, value in options.items() if value is not None}


def _type(annotation: Any) -> click.ParamType:
    if get_origin(annotation) is tuple:
        return Several(_type(get_args(annotation)[0]))
    if get_origin(annotation) is Literal:
        return click.Choice(get_args(annotation))
    return {int: click.INT, float: click.FLOAT, bool: click.BOOL}.get(annotation, click.STRING)


def settings_options(kind: type[Settings], *only: str) -> Decorator:
    options = []
    for field in dataclasses.fields(kind):
        if field.metadata and (field.name in only or not only):
            name = option_name(field.name)
            default = ",".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
            text = field.metadata["help"] + (f"  [default: {default}]" if default else "")
            flags = f"{name}/--no-{name[2:]}" if field.type is bool else name
            options.append(click.option(flags, type=_type(field.type), default=None, help=text))
    return together(*options)


def _pairs(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...] | None) -> dict[str, str] | None:
    if not all("=" in pair for pair in pairs or ()):
        raise click.BadParameter("write it as OLD=NEW,OLD=NEW")
    return dict(pair.split("=", 1) for pair in pairs) if pairs else None


compute = together(
    click.option("--device", metavar="auto|cpu|cuda[:N]", help="Where networks run.  [default: auto]"),
    click.option("--precision", type=click.Choice(["auto", "float32"]), help="float32 is the slow reference."),
)
relabel = click.option("--relabel", type=Several(click.STRING), metavar="OLD=NEW,...", callback=_pairs, help="Rename labels.")
cache_dir = click.option("--cache-dir", type=PATH, help="Where results are cached.  [default: your user cache]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
