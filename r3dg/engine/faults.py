"""Whose fault an unexpected error is, and what a recording's outcome then says."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from r3dg.engine.jobs import Job
from r3dg.errors import Died, InternalError, MediaError, R3DGError, RecordingFault, internal, is_out_of_memory
from r3dg.records import Recording
from r3dg.runtime import progress


@contextmanager
def classifying_faults() -> Iterator[None]:
    """Turns an error that nobody raised on purpose into one that stops the batch, or one that fails only this file."""
    try:
        yield
    except (R3DGError, RecordingFault, Died, OSError):
        raise
    except Exception as error:
        progress.log.debug("%s", traceback.format_exc())
        would_fail_every_file = is_out_of_memory(error) or isinstance(error, ImportError)
        if would_fail_every_file:
            raise internal(error) from error
        raise RecordingFault(str(internal(error))) from error


def failed(job: Job, error: Exception) -> Recording:
    """The outcome of a job that raised this error. Its message names the input as the user knows it."""
    message, path = str(error), os.fspath(job.path)
    if job.spooled_from and message.startswith(path):
        message = job.spooled_from.capitalize() + message.removeprefix(path)
    message = message.replace(path, job.spooled_from or job.video)
    return Recording(job.video, error=message, internal=not isinstance(error, MediaError))


def crashed(job: Job, death: Died) -> Recording:
    """The outcome of a job whose process died."""
    cause = f"The worker process crashed or hung ({death}). If memory was not short, report this."
    return failed(job, InternalError(cause))
