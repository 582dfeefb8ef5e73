"""The options that several commands share, and the options that are made from a settings class."""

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
    """The type of an option that takes several values, separated by commas."""

    def __init__(self, item: click.ParamType) -> None:
        self.item = item
        self.name = f"{item.name},..."

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple:
        return tuple(self.item.convert(part.strip(), param, ctx) for part in value.split(","))


def together(*decorators: Decorator) -> Decorator:
    """Returns one decorator that does what these would do if they were stacked in this order."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Returns only the options that the user typed, so that presets and checkpoints can supply the rest."""
    return {name: value for name, value in options.items() if value is not None}


def _click_type(annotation: Any) -> click.ParamType:
    """Returns the type of the option for a setting with this annotation."""
    if get_origin(annotation) is tuple:
        return Several(_click_type(get_args(annotation)[0]))
    if get_origin(annotation) is Literal:
        return click.Choice(get_args(annotation))
    return click.types.convert_type(annotation)


def settings_options(kind: type[Settings], shown: tuple[str, ...] | None = None) -> Decorator:
    """Returns a decorator that adds an option for each setting. If `shown` is given, the help lists only those."""
    options = []
    for field in dataclasses.fields(kind):
        if field.metadata:  # the other fields are not for the user to set
            is_hidden = shown is not None and field.name not in shown
            options.append(_option_for(field, hidden=is_hidden))
    return together(*options)


def _option_for(field: dataclasses.Field, *, hidden: bool) -> Decorator:
    flags = option_name(field.name)
    if field.type is bool:
        flags = f"{flags}/--no-{flags.removeprefix('--')}"
    help_text = field.metadata["help"]
    if field.default:
        help_text += f"  [default: {as_typed(field.default)}]"
    # The default is None, so that `given` can tell what the user typed.
    return click.option(flags, type=_click_type(field.type), default=None, help=help_text, hidden=hidden)


def _split_pairs(pairs: tuple[str, ...], form: str) -> list[list[str]]:
    """Splits each text at its first "=". `form` shows the user what was expected."""
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter(f"write it as {form}")
    return [pair.split("=", 1) for pair in pairs]


def _parse_renames(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...] | None) -> dict[str, str] | None:
    return dict(_split_pairs(pairs, "OLD=NEW,OLD=NEW")) if pairs else None


def _parse_voices(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> list[list[str]]:
    return _split_pairs(pairs, "NAME=FILE")


def weights(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, float]:
    """Parses the values of an option of the form SOURCE=NUMBER."""
    weight_by_source = {}
    for pair in pairs:
        try:
            source, weight = pair.rsplit("=", 1)
            weight_by_source[source] = float(weight)
        except ValueError as error:
            raise click.BadParameter("write it as SOURCE=NUMBER") from error
    return weight_by_source


compute = together(
    click.option("--device", metavar="auto|cpu|cuda[:N]", help="Where networks run.  [default: auto]"),
    click.option("--precision", type=click.Choice(["auto", "float32"]), help="float32 is the slow reference."),
)
labels = together(
    click.option(
        "--relabel",
        type=Several(click.STRING),
        metavar="OLD=NEW,...",
        callback=_parse_renames,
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
    click.option(
        "--voice", multiple=True, metavar="NAME=FILE", callback=_parse_voices, help="A sample of a known person."
    ),
    click.option("--only", multiple=True, metavar="NAME", help="Keep this speaker's rows."),
    click.option("--voice-model", type=PATH, help="The voice model's ONNX file, if the hub is out of reach."),
    click.option("--face-detector", type=PATH, help="YuNet's ONNX file, if the hub is out of reach."),
    compute,
    click.option("--workers", type=int, metavar="N", help="Threads to keep busy.  [default: what the machine allows]"),
    cache_dir,
    click.option("--cache/--no-cache", default=None, help="Read and write cached results.  [default: for files]"),
    click.option("--ray-address", metavar="ADDRESS", help="Spread the files over a running Ray cluster."),
)


def _set_level(ctx: click.Context, param: click.Parameter, is_given: bool) -> None:
    """Sets how much is printed. It is the callback of both --quiet and --verbose."""
    if is_given:
        is_verbose = param.name == "verbose"
        ctx.meta["verbose"] = is_verbose
        progress.log.setLevel(logging.DEBUG if is_verbose else logging.ERROR)
        progress.bars_allowed = is_verbose


def show_notices() -> None:
    """Prints the package's log on standard error, at the level of --quiet or --verbose if one was given."""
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
