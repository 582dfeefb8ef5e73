"""The networks of one process, by name. A caller need not know whether one runs here or in the GPU's process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any

from r3dg.errors import Died
from r3dg.runtime import watchdog
from r3dg.runtime.compute import Compute
from r3dg.runtime.lazy import Once
from r3dg.runtime.on_demand import OnDemandModels

if TYPE_CHECKING:
    from r3dg.runtime.calls import Caller
    from r3dg.runtime.sockets import Address


@dataclass(frozen=True)
class NetworkSpec:
    """How to load a network, and what its results depend on. It may be a mere table, such as an alphabet."""

    load: Callable[[], Any]
    weights_digest: Callable[[], str | None] = lambda: ""  # of their content; None if they could not be had
    settings: object = None  # whatever else changes its results
    uses_gpu: bool = False  # where there is one; then it must be a function whose arguments and result pickle


class Networks:
    """Loads each network when it is first needed. With `are_remote`, those for the GPU are calls to its owner."""

    def __init__(self, specs: Mapping[str, NetworkSpec], compute: Compute, *, are_remote: bool = False) -> None:
        self.are_remote = are_remote
        self.on_demand = OnDemandModels()
        self._specs, self._compute = specs, compute
        self._loaded = {name: Once(spec.load) for name, spec in specs.items()}
        self._weights = {name: Once(spec.weights_digest) for name, spec in specs.items()}
        self._owner_lock = Lock()
        self._owner_address: Address | None = None
        self._owner: Caller | None = None

    @property
    def names(self) -> list[str]:
        return list(self._specs)

    def __getitem__(self, name: str) -> Any:
        if self.are_remote and self._specs[name].uses_gpu:
            return partial(self._call_owner, name)
        return self._loaded[name]()

    def load(self, name: str) -> None:
        """Loads it now, unless another process runs it."""
        self[name]

    def has(self, name: str) -> bool:
        """Whether this machine could get an optional network, such as the face detector."""
        return self.weights_digest(name) is not None

    def weights_digest(self, name: str) -> str | None:
        """A digest of the content of its weights. It never depends on a name or a path."""
        return self._weights[name]()

    def identity(self, name: str) -> object:
        """All that decides its results, for a cache key."""
        spec = self._specs[name]
        return self.weights_digest(name), spec.settings, self._compute.key if spec.uses_gpu else None

    def use_owner(self, address: "Address") -> None:
        """Says where the GPU's owner takes calls. The address changes when the owner is started again."""
        with self._owner_lock:
            if address != self._owner_address:
                self._owner_address, self._owner = address, None

    def _call_owner(self, name: str, *arguments: object) -> Any:
        with watchdog.during("wait"):  # a call that stalls ends the owner, by the owner's own watchdog
            with self._owner_lock:
                if self._owner_address is None:
                    raise Died("the GPU's process was not started")
                if self._owner is None or not self._owner.is_connected:
                    self._owner = self._owner_address.connect()
                owner = self._owner
            return owner.call(name, *arguments)
