"""A stage is costly work whose result is cached. The engine derives its key and times it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from r3dg.engine.cache import Arrays, Cache
from r3dg.engine.networks import Networks
from r3dg.engine.run_log import RunLog
from r3dg.runtime.files import digest

if TYPE_CHECKING:
    from r3dg.engine.source import Source


@dataclass(frozen=True)
class Stage:
    """`function` takes a `StageTools` and then the arguments of `StageRunner.run`, and returns named arrays."""

    name: str
    version: int  # raise it when the stage's results change
    function: Callable[..., Any]
    networks: tuple[str, ...] = ()  # the names of those that it calls
    after: tuple["Stage", ...] = ()  # the stages whose results it is given
    unstored: tuple[str, ...] = ()  # arrays that only the run which makes them gets, because they are large


class StageTools:
    """What a stage may use: the recording, and only the networks that are part of its key."""

    def __init__(self, stage: Stage, source: "Source", networks: Networks) -> None:
        self.source = source
        self._stage, self._networks = stage, networks

    def network(self, name: str) -> Any:
        if name not in self._stage.networks:
            raise LookupError(f"the stage {self._stage.name} does not list the network {name}")
        return self._networks[name]


@dataclass(frozen=True)
class StageRunner:
    """Runs stages on one source, from any thread."""

    source: "Source"
    networks: Networks
    cache: Cache
    log: RunLog

    def on(self, source: "Source") -> "StageRunner":
        """A runner for another track or channel of the recording."""
        return replace(self, source=source)

    def run(self, stage: Stage, *inputs: object, **derived: object) -> Arrays:
        """The stage's result, from the cache if it is there.

        `inputs` are part of the key. `derived` are not, so they must follow from the source, the inputs and the stages
        in `after`, as a window's samples do.
        """
        key = self.key(stage, inputs)
        arrays = self.cache.get(key)
        if arrays is None:
            with self.log.timed(stage.name):
                arrays = stage.function(self._tools(stage), *inputs, **derived)
            self._put(key, stage, arrays)
        return arrays

    def stream(self, stage: Stage) -> Iterator[Any]:
        """Times a stage whose function yields its result bit by bit. The caller stores the whole at the end."""
        items = stage.function(self._tools(stage))
        while True:
            with self.log.timed(stage.name):
                item = next(items, None)
            if item is None:
                return
            yield item

    def cached(self, stage: Stage, *inputs: object) -> Arrays | None:
        return self.cache.get(self.key(stage, inputs))

    def store(self, stage: Stage, arrays: Arrays, *inputs: object) -> None:
        self._put(self.key(stage, inputs), stage, arrays)

    def _put(self, key: str, stage: Stage, arrays: Arrays) -> None:
        self.source.check_unchanged()
        self.cache.put(key, {name: array for name, array in arrays.items() if name not in stage.unstored})

    def _tools(self, stage: Stage) -> StageTools:
        return StageTools(stage, self.source, self.networks)

    def key(self, stage: Stage, inputs: tuple[object, ...]) -> str:
        return digest(self.source.identity, self._identity(stage), inputs)

    def _identity(self, stage: Stage) -> object:
        networks = [self.networks.identity(name) for name in stage.networks]
        earlier_stages = [self._identity(earlier) for earlier in stage.after]
        return stage.name, stage.version, networks, earlier_stages

    def try_to_fetch(self, reference: str) -> bool:
        """Fetches a model that only some recordings need. Returns whether it is at hand; if not, the log says why."""
        problem = self.networks.on_demand.problem(reference)
        if problem:
            self.log.missing_models.add(problem)
        return not problem
