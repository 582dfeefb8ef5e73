"""Large models that only some recordings need. They are fetched then, and a run goes on if that fails."""

import time
from threading import Lock

from r3dg.errors import ModelError
from r3dg.runtime import hub

RETRY_SECONDS = 600  # behind a firewall, each try costs a minute


class OnDemandModels:
    """Fetches models for any number of threads, and remembers each failure for a while."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.fetched: set[str] = set()
        self.failures: dict[str, tuple[float, str]] = {}  # by model: when to try again, and the cause

    def problem(self, reference: str) -> str | None:
        """Fetches a model unless it is on disk. Returns why it cannot be had, if it cannot."""
        with self.lock:
            if reference in self.fetched:
                return None
            retry_at, cause = self.failures.get(reference, (0.0, ""))
            if time.monotonic() < retry_at:
                return cause
            try:
                hub.fetch(reference)
            except ModelError as error:
                self.failures[reference] = time.monotonic() + RETRY_SECONDS, str(error)
                return str(error)
            self.fetched.add(reference)
            return None
