"""Options that several commands share, and options made from settings classes."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from r3dg.runtime import progress
from r3dg.runtime.settings import Settings, as_typed, option_name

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
    return click.types.convert_type(annotation)


def settings_options(kind: type[Settings], shown: tuple[str, ...] | None = None) -> Decorator:
    """An option for each setting. Those not `shown` stay out of the help."""
    options = []
    for field in dataclasses.fields(kind):
        if field.metadata:
            name = option_name(field.name)
            default = field.default and as_typed(field.default)
            text = field.metadata["help"] + (f"  [default: {default}]" if default else "")
            flags = f"{name}/--no-{name[2:]}" if field.type is bool else name
            hidden = shown is not None and field.name not in shown
            options.append(click.option(flags, type=_type(field.type), default=None, help=text, hidden=hidden))
    return together(*options)


def _pairs(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...] | None) -> dict[str, str] | None:
    if not all("=" in pair for pair in pairs or ()):
        raise click.BadParameter("write it as OLD=NEW,OLD=NEW")
    return dict(pair.split("=", 1) for pair in pairs) if pairs else None


def _voices(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> list[list[str]]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write it as NAME=FILE")
    return [pair.split("=", 1) for pair in pairs]


def weights(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, float]:
    try:
        return {source: float(weight) for source, weight in (pair.rsplit("=", 1) for pair in pairs)}
    except ValueError as error:
        raise click.BadParameter("write it as SOURCE=NUMBER") from error


compute = together(
    click.option("--device", metavar="auto|cpu|cuda[:N]", help="Where networks run.  [default: auto]"),
    click.option("--precision", type=click.Choice(["auto", "float32"]), help="float32 is the slow reference."),
)
labels = together(
    click.option(
        "--relabel",
        type=Several(click.STRING),
        metavar="OLD=NEW,...",
        callback=_pairs,
        help="Rename labels; OLD= drops.",
    ),
    click.option("--label-range", type=Several(click.FLOAT), metavar="LOW,HIGH", help="The scale of numeric labels."),
)
cache_dir = click.option("--cache-dir", type=PATH, help="Where results are cached.  [default: your user cache]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
inputs = click.argument("inputs", nargs=-1, required=True, type=PATH)
processing = together(
    click.option(
        "--segment", type=click.Choice(["auto", "whole"]), default="auto", help="whole: one utterance a file."
    ),
    click.option("--language", metavar="CODE", help="The spoken language, such as en or zh.  [default: detected]"),
    click.option("--translate", is_flag=True, help="Use Whisper's translation into English."),
    click.option("--audio-track", type=int, metavar="N", help="Counted from 0.  [default: the file's default]"),
    click.option("--vocabulary", type=PATH, help="Names and terms for Whisper, one a line."),
    click.option("--speakers", type=int, metavar="N", help="How many people talk.  [default: found out]"),
    click.option("--voice", multiple=True, metavar="NAME=FILE", callback=_voices, help="A sample of a known person."),
    click.option("--only", multiple=True, metavar="NAME", help="Keep this speaker's rows."),
    click.option("--voice-model", type=PATH, help="The voice model's ONNX file, if the hub is out of reach."),
    click.option("--face-detector", type=PATH, help="YuNet's ONNX file, if the hub is out of reach."),
    compute,
    click.option("--workers", type=int, metavar="N", help="Threads to keep busy.  [default: what the machine allows]"),
    cache_dir,
    click.option("--cache/--no-cache", default=None, help="Read and write cached results.  [default: for files]"),
    click.option("--ray-address", metavar="ADDRESS", help="Spread the files over a running Ray cluster."),
)


def _set_level(ctx: click.Context, param: click.Parameter, chosen: bool) -> None:
    if chosen:
        ctx.meta["verbose"] = param.name == "verbose"
        progress.log.setLevel(logging.DEBUG if ctx.meta["verbose"] else logging.ERROR)
        progress.bars_allowed = ctx.meta["verbose"]


def show_notices() -> None:
    progress.log.handlers = [progress.Notices()]
    progress.log.propagate = False
    progress.log.setLevel(progress.log.level or logging.INFO)


verbosity = together(
    click.option(
        "-q", "--quiet", is_flag=True, expose_value=False, callback=_set_level, help="Print only results and errors."
    ),
    click.option(
        "-v", "--verbose", is_flag=True, expose_value=False, callback=_set_level, help="Print stages and tracebacks."
    ),
)
