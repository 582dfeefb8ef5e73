"""The command line: each command parses, calls the API and prints."""

import os
import signal
import sys
import threading
from functools import partial
from typing import Any

import click

# Before NumPy loads: its products are small, and the cores are taken.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from r3dg import __version__
from r3dg.cli import datasets, learn, machine, options, run, summary
from r3dg.errors import R3DGError, UsageError, first_line, internal
from r3dg.runtime import progress

EXIT_FAILED, EXIT_USAGE = 1, 2


def _interrupt(number: int, _frame: object) -> None:
    raise KeyboardInterrupt(number)


class Commands(click.Group):
    """Turns what a user can mend into one line, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        if threading.current_thread() is threading.main_thread():  # so that no unfinished file stays behind
            ctx.call_on_close(partial(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _interrupt)))
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interruption:
            progress.log.warning("Interrupted. The same command continues from here.")
            progress.console().show_cursor()
            # An ordinary exit would wait for the windows that are still in a network.
            os._exit(128 + (interruption.args[0] if interruption.args else signal.SIGINT))
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except (R3DGError, OSError) as error:
            if ctx.meta.get("verbose"):
                raise
            where = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
            remedy = "" if isinstance(error, R3DGError) else ". Check the path, its permissions and the free space."
            progress.log.error("Error: %s", f"{where}{first_line(error)}{remedy}" if remedy else error)
            ctx.exit(EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILED)
        except Exception as error:
            if ctx.meta.get("verbose") or isinstance(error, click.ClickException | click.exceptions.Exit | click.Abort):
                raise
            progress.log.error("Error: %s", internal(error))
            ctx.exit(EXIT_FAILED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="r3dg-pipeline")
@options.verbosity
def main() -> None:
    """Raw video in, a sentiment or emotion score per utterance out.

    \b
      r3dg-pipeline run clip.mp4
      r3dg-pipeline run recordings/ -o scores.csv
      r3dg-pipeline summary scores.csv
      r3dg-pipeline extract recordings/ -o my-dataset
      r3dg-pipeline train my-dataset -o model.safetensors
    """
    options.show_notices()
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]


for command in (
    *(run.run, datasets.extract, summary.summary, datasets.labels, datasets.export),
    *(learn.train, learn.evaluate, learn.compare, learn.ablate, learn.info),
    *(machine.cache, machine.doctor, machine.completion),
):
    for leaf in getattr(command, "commands", {"": command}).values():
        options.verbosity(leaf)
    main.add_command(command)
