"""Talking to the Hugging Face hub: one download, its check, and what to tell the user when it fails."""

import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from r3dg.errors import ModelError, first_line
from r3dg.runtime import progress, watchdog
from r3dg.runtime.files import file_digest, read_note, replacing, write_note
from r3dg.runtime.folders import models_dir

TIMEOUT_SECONDS = 60
SHORT_TIMEOUT_SECONDS = 10  # for a file that a run can do without
LONGEST_TIMEOUT_SECONDS = 24 * 3600  # some set years for "no limit", on which httpcore2 2.19 overflows
REFUSAL_SECONDS = 24 * 3600  # for which a run believes that the hub does not serve a file
LOG_IN = "log in with `hf auth login`"
OTHER_SOURCES = 'For other sources, see "If a small file is refused" in docs/install.md.'


class NotServed(ModelError):
    """The hub, or a mirror of it, answered that it has no such file. Asking again soon would not help."""


@contextmanager
def downloading(name: str, wanted: str, timeout_seconds: float = TIMEOUT_SECONDS) -> Iterator[None]:
    """A context for downloading from the repository `name`. A failure in it becomes a `ModelError` about `wanted`.

    It first asks the hub about the repository. That fails at once if the hub is out of reach, where a download would
    retry for a minute.
    """
    from huggingface_hub import constants, model_info, utils

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT_SECONDS)
    utils.logging.set_verbosity_error()
    if not sys.stderr.isatty() or not progress.log.isEnabledFor(logging.WARNING):
        utils.disable_progress_bars()
    try:
        with watchdog.during("wait"):
            model_info(name, revision="main", timeout=timeout_seconds)
            with progress.paused():  # the hub draws its own bars
                yield
    except Exception as error:  # the hub's errors and its HTTP client's share no base
        raise _explained(error, f"Cannot get {wanted}") from error


def _explained(error: BaseException, failure: str) -> ModelError:
    """Returns an error for the user, which starts with `failure` and then gives the cause and the remedy."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:  # it only says that nothing is cached
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else 0
    if isinstance(error, errors.GatedRepoError):
        return ModelError(f"{failure}: it is gated. Accept its terms on its page at the hub, and {LOG_IN}.")
    if isinstance(error, errors.RepositoryNotFoundError):
        return ModelError(f"{failure}: the hub has no such model. Check its name or, if it is private, {LOG_IN}.")
    if isinstance(error, errors.HFValidationError):
        return ModelError(f"{failure}: it is neither a folder here nor a name on the hub. Check the path.")
    if isinstance(error, errors.OfflineModeIsEnabled):
        remedy = "Unset it for one run, or copy the model from a machine with a network."
        return ModelError(f"{failure}: it is not on disk, and HF_HUB_OFFLINE is set. {remedy}")
    if status == 401:
        return ModelError(f"{failure}: the hub refused your token. Unset HF_TOKEN, or {LOG_IN}.")
    if status in (403, 404):
        return NotServed(f"{failure}: the hub does not serve it (HTTP {status}). Check its name, and any mirror.")
    if status == 429 or status >= 500:
        return ModelError(f"{failure}: the hub is busy (HTTP {status}). Try again in a few minutes.")
    cause = first_line(error).partition(". ")[0]
    if isinstance(error, OSError) and error.filename:
        return ModelError(f"{failure}: {cause} at {error.filename}. Set HF_HOME to a folder that you can write to.")
    return ModelError(f"{failure}: {cause}. Check the connection and the free space.")


def check_download(file: Path) -> None:
    """Compares a file in the hub's cache with its checksum. If they differ, it deletes the file and raises an error.

    A large file there is a link to `blobs/<its SHA-256>`. That may be a link in turn, into a store that all models
    share. The names in that store look alike, but are Xet's hashes.
    """
    blob = file.readlink() if file.is_symlink() else file
    has_checksum = blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name)
    if has_checksum and not blob.name.startswith(file_digest(file)):
        damaged = file.resolve()
        try:
            damaged.unlink()
        except OSError as error:
            raise ModelError(f"The download {damaged} is damaged. Delete it, and it is fetched again.") from error
        raise ModelError(f"The download of {file.name} was damaged, and has been deleted. Run again to fetch it.")


@dataclass(frozen=True)
class HubFile:
    """A model that is one file. It is copied to the models folder, so that later runs need not import the hub."""

    repository: str
    name: str
    revision: str

    @property
    def path(self) -> Path:
        return models_dir() / self.name

    def fetch(self, timeout_seconds: float = TIMEOUT_SECONDS) -> Path:
        """Returns the file's path, after downloading it if necessary."""
        if not self.path.exists():
            from huggingface_hub import hf_hub_download

            with downloading(self.repository, f"{self.name} of {self.repository}", timeout_seconds):
                download = Path(hf_hub_download(self.repository, self.name, revision=self.revision))
            check_download(download)
            try:
                with replacing(self.path) as scratch:
                    scratch.write_bytes(download.read_bytes())
            except OSError:  # the models folder may be read-only
                return download
        return self.path

    def if_served(self, *, ask_hub: bool = True) -> Path | None:
        """Returns the path of a file that a run can do without, or None if it cannot be had.

        Only the hub's refusal is remembered, for a day. After any other failure, the next run asks again.
        """
        if self.path.exists():
            return self.path
        if not ask_hub:
            return None
        refusal = self.path.with_name(f"{self.name}.not-served")
        refused_at = float(read_note(refusal) or 0)
        if 0 <= time.time() - refused_at < REFUSAL_SECONDS:
            return None
        try:
            return self.fetch(SHORT_TIMEOUT_SECONDS)
        except NotServed:
            write_note(refusal, str(time.time()))
        except ModelError as error:
            progress.log.debug("%s", error)
        return None
