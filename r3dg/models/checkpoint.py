"""A trained model in one safetensors file, with its configuration, recipe and training history in the header."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from r3dg.errors import ModelError, first_line
from r3dg.models.config import ModelConfig
from r3dg.models.history import TrainingHistory
from r3dg.records import BUNDLED_MODELS
from r3dg.runtime import hub
from r3dg.runtime.files import file_digest
from r3dg.runtime.outputs import writing

if TYPE_CHECKING:
    from torch import Tensor

    from r3dg.models.r3dg import R3DG
    from r3dg.models.text import TextEncoder

FORMAT_VERSION = 3
WEIGHTS_DIR = Path(__file__).absolute().parent / "weights"
# The languages for which docs/models.md has figures of the bundled models.
CHECKED_LANGUAGES = ("ar", "de", "en", "es", "fr", "hi", "it", "pt", "ro", "ru", "sv", "uk", "zh")


@dataclass(frozen=True)
class Checkpoint:
    """A model file's header. The weights are read only when they are asked for."""

    path: Path
    config: ModelConfig
    recipe: dict[str, Any] | None  # None if it was trained on another tool's features
    history: TrainingHistory
    digest: str = ""  # of the file, when it was opened
    format_version: int = FORMAT_VERSION  # of the file; the fields above are always in the current format

    @classmethod
    def open(cls, model: str | Path) -> "Checkpoint":
        """Reads the header of a bundled model, by name, or of a file."""
        path = WEIGHTS_DIR / f"{model}.safetensors" if model in BUNDLED_MODELS else Path(model)
        if not path.is_file():
            raise ModelError(f"No model {str(model)!r}: use {', '.join(BUNDLED_MODELS)} or a file that `train` wrote.")
        digest = file_digest(path)
        header = _read_header(path)
        version = header["format_version"]
        if version > FORMAT_VERSION:
            raise ModelError(f"{path} has format {version}, from a newer r3dg-pipeline. Upgrade.")
        for old_version, migrate in MIGRATIONS.items():
            if version <= old_version:
                header = migrate(header)

        find_local_model = partial(hub.resolve_reference, folder=path.resolve().parent)
        return cls(
            path=path.absolute(),
            config=ModelConfig(**_map_model_names(header["config"], find_local_model)),
            recipe=_map_model_names(header["recipe"], find_local_model) if header["recipe"] else None,
            history=TrainingHistory.from_dict(header["training"]),
            digest=digest,
            format_version=version,
        )

    @property
    def bundled(self) -> bool:
        """Whether it is one of the models that come with the package."""
        return self.path.parent == WEIGHTS_DIR

    def knows(self, language: str) -> bool:
        """Whether it can score a text in this language. A model that reads no text knows every language."""
        return "text" not in self.config.modalities or self.config.text_language in ("any", language)

    @cached_property
    def multilingual(self) -> "Checkpoint | None":
        """The same bundled model with a multilingual text encoder, if there is one."""
        path = self.path.with_stem(f"{self.path.stem}-multilingual")
        return Checkpoint.open(path) if self.bundled and path.exists() else None

    def for_language(self, language: str) -> "Checkpoint":
        """Returns this checkpoint or, if it does not know the language, its multilingual version if it has one."""
        if self.knows(language) or self.multilingual is None:
            return self
        return self.multilingual

    def arrays(self, part: str) -> dict[str, np.ndarray]:
        """Reads the weights of one part, "text" or "r3dg", as they are stored."""
        with safe_open(self.path, "numpy") as file:
            names = sorted(name for name in file.keys() if name.startswith(f"{part}."))  # noqa: SIM118
            arrays = {name.removeprefix(f"{part}."): file.get_tensor(name) for name in names}
        if file_digest(self.path) != self.digest:  # results would be cached as those of the old weights
            raise ModelError(f"{self.path} was replaced while it was in use. Start again.")
        return arrays

    def weights(self, part: str) -> dict[str, "Tensor"]:
        """Reads the weights of one part, "text" or "r3dg", as float32 tensors."""
        import torch

        return {name: torch.from_numpy(array).float() for name, array in self.arrays(part).items()}

    def r3dg(self) -> "R3DG":
        from r3dg.models.r3dg import R3DG

        model = R3DG(self.config)
        model.load_state_dict(self.weights("r3dg"))
        return model.eval()

    def text_encoder(self) -> "TextEncoder":
        from r3dg.models.text import TextEncoder

        encoder = TextEncoder(self.config)
        try:
            encoder.restore(self.weights("text"))
        except RuntimeError as error:
            raise ModelError(f"Cannot load {self.path}: {first_line(error)}.") from error
        return encoder.eval()

    def write(self, weights: dict[str, "Tensor"]) -> None:
        """Writes the file. Matrices are stored as float16, which halves it and is finer than training's arithmetic."""
        from safetensors.torch import save

        header = {
            "format_version": FORMAT_VERSION,
            "config": _map_model_names(self.config.to_dict(), hub.shareable_reference),
            "recipe": _map_model_names(self.recipe, hub.shareable_reference) if self.recipe else None,
            "training": self.history.to_dict(),
        }
        tensors = {name: (value.half() if value.ndim > 1 else value).contiguous() for name, value in weights.items()}
        with writing(self.path) as scratch:
            scratch.write_bytes(save(tensors, {"r3dg": json.dumps(header)}))


class Start(NamedTuple):
    """The checkpoints that a training takes its first weights from."""

    init: Checkpoint | None = None
    text_from: Checkpoint | None = None  # gives the text encoder, in place of `init`

    @property
    def text(self) -> Checkpoint | None:
        """The checkpoint that gives the text encoder."""
        return self.text_from or self.init


FROM_SCRATCH = Start()


def _read_header(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
        return json.loads(metadata["r3dg"])
    except (SafetensorError, KeyError, ValueError) as error:
        raise ModelError(f"{path} is damaged or not an R3DG checkpoint. Use a file that `train` wrote.") from error


def _map_model_names(settings: dict[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    """Applies `convert` to each setting that could name a model.

    Checkpoints get shared, so their files name local models by content and never by the user's paths.
    """
    return {name: convert(value) if isinstance(value, str) else value for name, value in settings.items()}


def _from_format_1(header: dict[str, Any]) -> dict[str, Any]:
    """Returns the header in format 2. Format 1 recorded nothing of the training data."""
    missing: dict[str, Any] = {"seen": {}, "data": None, "init": None, "constant_loss": None}
    return header | {"training": missing | header["training"]}


def _from_format_2(header: dict[str, Any]) -> dict[str, Any]:
    """Returns the header in format 3, which added the readings and `--text-from`."""
    config = header["config"] | {"readings": False}
    training = {"text_from": None, "version": "0.1.0"} | header["training"]  # only 0.1.0 left its version out
    return header | {"config": config, "training": training}


# By old format, oldest first. Each takes a header to the next format.
MIGRATIONS = {1: _from_format_1, 2: _from_format_2}
