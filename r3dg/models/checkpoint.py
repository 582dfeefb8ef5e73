"""A trained model in one safetensors file, with its configuration and recipe in the header."""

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
    path: Path
    config: ModelConfig
    recipe: dict[str, Any] | None  # None if no recording of ours gave its features
    training: dict[str, Any]  # the settings, and the chosen epoch with its validation loss
    digest: str = ""  # of the file, when it was opened
    format_version: int = FORMAT_VERSION

    @classmethod
    def open(cls, model: str | Path) -> "Checkpoint":
        """Reads the header of a bundled model, by name, or of a file."""
        path = WEIGHTS_DIR / f"{model}.safetensors" if model in BUNDLED_MODELS else Path(model)
        if not path.is_file():
            raise ModelError(f"No model {str(model)!r}: use {', '.join(BUNDLED_MODELS)} or a file that `train` wrote.")
        digest = file_digest(path)
        try:
            with safe_open(path, "numpy") as file:
                header = json.loads((file.metadata() or {})["r3dg"])
        except (SafetensorError, KeyError, ValueError) as error:
            raise ModelError(f"{path} is damaged or not an R3DG checkpoint. Use a file that `train` wrote.") from error
        if header["format_version"] > FORMAT_VERSION:
            raise ModelError(f"{path} has format {header['format_version']}, from a newer r3dg-pipeline. Upgrade.")
        place = partial(hub.placed, folder=path.resolve().parent)
        config, recipe = _with_models(header["config"], place), _with_models(header["recipe"] or {}, place)
        if header["format_version"] < 3:
            config["readings"] = False
        return cls(
            path.absolute(), ModelConfig(**config), recipe or None, header["training"], digest, header["format_version"]
        )

    @property
    def bundled(self) -> bool:
        return self.path.parent == WEIGHTS_DIR

    def knows(self, language: str) -> bool:
        """A model that reads no text knows every language."""
        return "text" not in self.config.modalities or self.config.text_language in ("any", language)

    @cached_property
    def multilingual(self) -> "Checkpoint | None":
        """The same bundled model with a multilingual text encoder."""
        path = self.path.with_stem(f"{self.path.stem}-multilingual")
        return Checkpoint.open(path) if self.bundled and path.exists() else None

    def for_language(self, language: str) -> "Checkpoint":
        """The checkpoint that stands for this one in a language. It may still not know that language."""
        return self if self.knows(language) else self.multilingual or self

    def arrays(self, part: str) -> dict[str, np.ndarray]:
        """The weights of "text" or "r3dg"."""
        with safe_open(self.path, "numpy") as file:
            names = sorted(name for name in file.keys() if name.startswith(f"{part}."))  # noqa: SIM118
            arrays = {name.removeprefix(f"{part}."): file.get_tensor(name) for name in names}
        if file_digest(self.path) != self.digest:  # results would be cached as those of the old weights
            raise ModelError(f"{self.path} was replaced while it was in use. Start again.")
        return arrays

    def weights(self, part: str) -> dict[str, "Tensor"]:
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
        """Stores matrices as float16, which halves the file and is finer than the training arithmetic."""
        from safetensors.torch import save

        header = {
            "format_version": FORMAT_VERSION,
            "config": _with_models(self.config.to_dict(), hub.unplaced),
            "recipe": self.recipe and _with_models(self.recipe, hub.unplaced),
            "training": self.training,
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
        return self.text_from or self.init


FROM_SCRATCH = Start()


def _with_models(settings: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """Checkpoints get shared, so they name local models by their content and never by the user's paths."""
    return {name: change(value) if isinstance(value, str) else value for name, value in settings.items()}
