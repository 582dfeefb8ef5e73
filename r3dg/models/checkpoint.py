"""A trained model in one safetensors file, with its configuration and recipe in the header."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from r3dg.errors import ModelError, first_line
from r3dg.models.config import ModelConfig
from r3dg.runtime.files import content_digest, replacing

if TYPE_CHECKING:
    from torch import Tensor

    from r3dg.models.r3dg import R3DG
    from r3dg.models.text import TextEncoder

FORMAT_VERSION = 1
WEIGHTS_DIR = Path(__file__).parent / "weights"
BUNDLED = ("sentiment", "emotion")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    config: ModelConfig
    recipe: dict[str, Any] | None  # None if no recording of ours gave its features
    training: dict[str, Any]  # the settings, and the chosen epoch with its validation loss

    @classmethod
    def open(cls, model: str | Path) -> "Checkpoint":
        """Reads the header of a bundled model, by name, or of a file."""
        path = WEIGHTS_DIR / f"{model}.safetensors" if model in BUNDLED else Path(model)
        if not path.is_file():
            raise ModelError(f"No model {str(model)!r}: use {', '.join(BUNDLED)} or a file that `train` wrote.")
        try:
            with safe_open(path, "numpy") as file:
                header = json.loads((file.metadata() or {})["r3dg"])
        except (SafetensorError, KeyError, ValueError) as error:
            raise ModelError(f"{path} is damaged or not an R3DG checkpoint. Use a file that `train` wrote.") from error
        if header["format_version"] > FORMAT_VERSION:
            raise ModelError(f"{path} has format {header['format_version']}, from a newer r3dg-pipeline. Upgrade.")
        return cls(path.absolute(), ModelConfig(**header["config"]), header["recipe"], header["training"])

    @cached_property
    def digest(self) -> str:
        return content_digest(self.path)

    def weights(self, part: str) -> dict[str, "Tensor"]:
        """The tensors of "text" or "r3dg"."""
        with safe_open(self.path, "pt") as file:
            names = [name for name in file.keys() if name.startswith(f"{part}.")]  # noqa: SIM118
            return {name.removeprefix(f"{part}."): file.get_tensor(name).float() for name in names}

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
            "config": self.config.to_dict(),
            "recipe": self.recipe,
            "training": self.training,
        }
        tensors = {name: (value.half() if value.ndim > 1 else value).contiguous() for name, value in weights.items()}
        with replacing(self.path) as scratch:
            scratch.write_bytes(save(tensors, {"r3dg": json.dumps(header)}))
