"""The command line. Each command parses its options, calls the API and prints the result."""

import os
import signal
import sys
import threading
from functools import partial
from typing import Any, NoReturn

import click

# NumPy reads this when it loads. Its matrix products here are small, and our own threads already use every core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from r3dg import __version__
from r3dg.cli import datasets, learn, machine, options, run, summary
from r3dg.errors import R3DGError, UsageError, first_line, internal
from r3dg.runtime import progress

EXIT_FAILED, EXIT_USAGE = 1, 2
EXIT_SIGNAL_BASE = 128  # shells report a process that a signal ended as this plus the signal's number


class Commands(click.Group):
    """A group of commands that prints each error as one line. With `--verbose`, it keeps the traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        _treat_sigterm_as_interrupt(ctx)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interruption:
            _exit_at_once(interruption)
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except (click.ClickException, click.exceptions.Exit, click.Abort):  # click handles these itself
            raise
        except Exception as error:
            if ctx.meta.get("verbose"):
                raise
            progress.log.error("Error: %s", _message_for(error))
            ctx.exit(EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILED)


def _treat_sigterm_as_interrupt(ctx: click.Context) -> None:
    """Makes SIGTERM unwind the command as Ctrl-C does, so that no unfinished file stays behind."""

    def interrupt(signal_number: int, _frame: object) -> None:
        raise KeyboardInterrupt(signal_number)

    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        previous_handler = signal.signal(signal.SIGTERM, interrupt)
        ctx.call_on_close(partial(signal.signal, signal.SIGTERM, previous_handler))


def _exit_at_once(interruption: KeyboardInterrupt) -> NoReturn:
    progress.log.warning("Interrupted. The same command continues from here.")
    progress.console().show_cursor()
    signal_number = interruption.args[0] if interruption.args else signal.SIGINT
    # An ordinary exit would wait for the windows that are still in a network.
    os._exit(EXIT_SIGNAL_BASE + signal_number)


def _message_for(error: Exception) -> str:
    """Returns the cause of an error and its remedy, in one line."""
    if isinstance(error, R3DGError):
        return str(error)
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return f"{where}{first_line(error)}. Check the path, its permissions and the free space."
    return str(internal(error))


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


def _add_commands(*commands: click.Command) -> None:
    """Adds commands to `main`. Each takes --quiet and --verbose, so that those may also follow its name."""
    for command in commands:
        if isinstance(command, click.Group):
            for subcommand in command.commands.values():
                options.verbosity(subcommand)
        else:
            options.verbosity(command)
        main.add_command(command)


_add_commands(run.run, datasets.extract, summary.summary, datasets.labels, datasets.export)
_add_commands(learn.train, learn.evaluate, learn.compare, learn.ablate, learn.info)
_add_commands(machine.cache, machine.doctor, machine.completion)
