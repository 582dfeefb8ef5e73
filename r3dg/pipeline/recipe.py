"""Every setting that gives features their meaning. Datasets and checkpoints store theirs."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from r3dg.errors import UsageError
from r3dg.runtime import hub, progress
from r3dg.runtime.settings import Settings, as_typed, option_name, setting

# The stages that a model learns from, each with its oldest version whose results serve as well as today's.
OLDEST_FITTING_VERSIONS = {"audio": 1, "tracks": 1, "faces": 1}

WHISPER_SIZES = ("tiny", "base", "small", "medium")
WHISPER_NAMES = {
    **{name: name for name in (*WHISPER_SIZES, *(f"{size}.en" for size in WHISPER_SIZES))},
    **{"large-v1": "large", "large-v2": "large-v2", "large-v3": "large-v3", "large": "large-v3"},
    **{"turbo": "large-v3-turbo", "large-v3-turbo": "large-v3-turbo"},
}
WAV2VEC2 = "facebook/wav2vec2-base-960h"
MODEL_FIELDS = ("whisper", "other_whisper", "aligner", "audio_model", "face_weights", "text_model")
KEYWORDS = ("none", "same", "prosody", "ferplus")  # values that name no model


@dataclass(frozen=True)
class Recipe(Settings):
    whisper: str = setting("base", "Whisper size (tiny ... turbo), hub name or folder; 'none' to skip words.")
    other_whisper: str = setting(
        "small", "The Whisper for languages other than English, or 'same', which --whisper alone also chooses."
    )
    aligner: str = setting(WAV2VEC2, "wav2vec2 CTC model that times the words, or 'none' to estimate times.")
    audio_model: str = setting(WAV2VEC2, "wav2vec2 model for audio features, or 'prosody'.")
    audio_layer: tuple[int, ...] = setting((1, 2, 3, 4, 6), "Its transformer layers to average, counted from 1.", low=1)
    audio_span: Literal["utterance", "window"] = setting("utterance", "What it hears: the utterance, or up to 24 s.")
    degrade: int = setting(0, "Above 0, a seed: take features from a worse copy of each utterance, to train on.")
    audio_rate: float = setting(10.0, "Audio feature steps a second.", low=0.5, high=50)
    face_weights: str = setting("ferplus", "ResNet18 weights: 'ferplus', 'imagenet' or a safetensors file.")
    face_rate: float = setting(5.0, "Face crops a second.", low=0.5, high=30)
    align: Literal["none", "word"] = setting("none", "'word' averages audio and face features over each word.")
    text_model: str = setting("FacebookAI/roberta-base", "Text encoder that `train` starts from.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.whisper == "same" or self.other_whisper == "none":
            raise UsageError("Only --whisper can be none, and only --other-whisper can be same.")

    def pinned(self) -> "Recipe":
        """With each model at a fixed revision, so that it means the same next year."""
        names = {field: getattr(self, field) for field in MODEL_FIELDS}
        for field in ("whisper", "other_whisper"):
            if names[field] in WHISPER_NAMES:
                names[field] = f"openai/whisper-{WHISPER_NAMES[names[field]]}"
        if self.face_weights == "imagenet":
            names["face_weights"] = "timm/resnet18.a1_in1k"
        pins: dict[str, Any] = {field: name if name in KEYWORDS else hub.pin(name) for field, name in names.items()}
        pins["audio_layer"] = sorted(set(self.audio_layer))
        return replace(self, audio_rate=float(self.audio_rate), face_rate=float(self.face_rate), **pins)

    def check_fits(self, other: "Recipe", owner: str) -> None:
        """Refuses features that mean something else than those `owner` has. Words may come from any Whisper."""
        for field in ("audio_model", "audio_layer", "audio_span", "audio_rate", "face_weights", "face_rate", "align"):
            own, theirs = getattr(self, field), getattr(other, field)
            if own != theirs:
                raise UsageError(
                    f"{option_name(field)} {as_typed(theirs)} conflicts with {owner}, which has {as_typed(own)}."
                )

    def shareable(self) -> dict[str, Any]:
        """Its settings, with local models named by their content."""
        return self.to_dict() | {field: hub.shareable_reference(getattr(self, field)) for field in MODEL_FIELDS}

    def stored(self) -> dict[str, Any]:
        return self.to_dict() | {"versions": _stage_versions()}

    @classmethod
    def from_stored(cls, stored: dict[str, Any], owner: object) -> "Recipe":
        """The recipe of a dataset or a checkpoint. It warns if today's features no longer suit that `owner`."""
        changed = [
            stage
            for stage, oldest in OLDEST_FITTING_VERSIONS.items()
            if not oldest <= stored["versions"][stage] <= _stage_versions()[stage]
        ]
        if changed:
            progress.log.warning("%s was made with another version of: %s. Today's is used.", owner, ", ".join(changed))
        # A setting that it lacks did not exist yet, and has the value that describes how things were then.
        return cls(audio_span="window", other_whisper="same").updated(stored)


def _stage_versions() -> dict[str, int]:
    from r3dg.pipeline.stages import STAGE_VERSIONS  # not at the top, since `--help` needs recipes and no stage

    return STAGE_VERSIONS
