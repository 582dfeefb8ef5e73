"""The commands that look after this machine: `cache`, `doctor` and `completion`."""

from pathlib import Path
from typing import Any

import click

from r3dg.cli import options, printing
from r3dg.engine.cache import Cache
from r3dg.errors import ModelError
from r3dg.models.checkpoint import Checkpoint
from r3dg.records import BUNDLED_MODELS


@click.group()
def cache() -> None:
    """Inspect or shrink the cache: results, and the converted forms of your own checkpoints."""


@cache.command()
@options.cache_dir
def info(cache_dir: Path | None) -> None:
    """Show where the cache is and how full."""
    store = Cache(cache_dir)
    usage = store.usage()
    size = f"{usage.bytes / 1e6:.1f} MB of {store.cap / 1e9:g} GB (set by R3DG_CACHE_GB)"
    printing.outline({"folder": store.folder, "entries": usage.entries, "size": size})


def _shrink(folder: Path | None, max_bytes: float | None) -> None:
    removed = Cache(folder).prune(max_bytes)
    click.echo(f"Removed {removed.entries} entries, {removed.bytes / 1e6:.1f} MB.")


@cache.command()
@options.cache_dir
@click.option("--max-gb", type=click.FloatRange(0), help="Size to shrink to.  [default: the cache's cap]")
def prune(cache_dir: Path | None, max_gb: float | None) -> None:
    """Remove the least recently used entries."""
    _shrink(cache_dir, None if max_gb is None else max_gb * 1e9)


@cache.command()
@options.cache_dir
def clear(cache_dir: Path | None) -> None:
    """Remove every entry."""
    _shrink(cache_dir, 0)


@click.command()
@click.option("--fetch", is_flag=True, help="Download and prepare the models, so that later runs work offline.")
@click.option("--multilingual", is_flag=True, help="Like --fetch, with the 2.1 GB that other languages need.")
@click.option(
    "--model", "models", multiple=True, default=BUNDLED_MODELS, show_default=True, help="Whose models to check."
)
@options.compute
@options.cache_dir
@options.as_json
def doctor(fetch: bool, multilingual: bool, models: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Show the device, precision, models and cache that a run would use, and verify the converted models."""
    from r3dg.api import doctor
    from r3dg.engine.options import Options
    from r3dg.runtime.compute import Compute
    from r3dg.runtime.downloads import OTHER_SOURCES

    checkpoints = [Checkpoint.open(model) for model in models]
    run_options = Options(**options.given(settings))
    compute = Compute.choose(run_options.device, run_options.precision)
    damaged = doctor.repair(run_options)
    missing = []
    if fetch or multilingual:
        missing = doctor.fetch(checkpoints, compute, multilingual=multilingual)
    report = doctor.examine(checkpoints, run_options, compute, damaged)
    if as_json:
        printing.as_json(report)
    else:
        printing.outline(report)
    if missing:
        raise ModelError(f"All is ready but {' and '.join(missing)}. {OTHER_SOURCES}")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    \b
      eval "$(r3dg-pipeline completion bash)"
    """
    from click.shell_completion import get_completion_class

    completion_class = get_completion_class(shell)
    assert completion_class
    completer = completion_class(ctx.find_root().command, {}, "r3dg-pipeline", "_R3DG_PIPELINE_COMPLETE")
    click.echo(completer.source())
