"""What a model is (`ModelConfig`), how it is trained (`TrainConfig`), and the paper's choices of both."""

from dataclasses import dataclass
from typing import Any, Literal

from r3dg.errors import UsageError
from r3dg.runtime.settings import Settings, setting

Modality = Literal["text", "audio", "face"]
MODALITIES: tuple[str, ...] = ("text", "audio", "face")
STREAMS: tuple[str, ...] = ("audio", "face")  # the modalities that come from a recording, as features over time


@dataclass(frozen=True)
class ModelConfig(Settings):
    """A model's architecture and inputs. A checkpoint stores it, and each `setting` is an option of `train`."""

    # Taken from the data.
    classes: tuple[str, ...] = ()  # none for regression
    audio_dim: int = 0
    face_dim: int = 0
    text_dim: int = 0  # of precomputed text features, or of the text model's states

    modalities: tuple[Modality, ...] = setting(("text", "audio", "face"), "Branches to build.")
    context: bool = setting(False, "Join the preceding context to each utterance, in every modality.")
    face_input: Literal["features", "expressions"] = setting(
        "features", "'expressions' reads only FER+'s 8, which few faces cannot teach to recognise people."
    )
    text_model: str = setting("FacebookAI/roberta-base", "Text encoder, or 'features' for precomputed ones.")
    text_language: str = setting("en", "Language that the model may score, or 'any'. A dataset sets it.")
    tuning: Literal["adapter", "full", "frozen"] = setting("adapter", "How the text encoder learns.")
    text_pooling: Literal["mean", "first"] = setting("mean", "The text's state: its tokens' mean, or [CLS].")
    adapter_rank: int = setting(8, "Rank of the LoRA adapter.", low=1)
    text_length: int = setting(128, "Most tokens of an utterance.", low=8, high=512)
    width: int = setting(128, "Width d.", low=4)
    heads: int = setting(8, "Attention heads.", low=1)
    layers: int = setting(2, "Blocks N in each sequence encoder.")
    fusion_width: int = setting(512, "Inner width of the fusion blocks.", low=1)
    attention_dropout: float = setting(0.0, "Dropout on the sequence encoders' attention.", high=1)
    granularities: tuple[int, ...] = setting((5, 10, 15, 20), "The numbers of spans to cut an utterance into.", low=1)
    k_audio: int = setting(8, "Audio spans to keep.", low=1)
    k_face: int = setting(8, "Face spans to keep.", low=1)
    retrieval: Literal["windows", "steps"] = setting("windows", "Candidates: spans ('windows'), or every time step.")
    ranking: Literal["similarity", "random", "all"] = setting("similarity", "How candidates are chosen.")
    rank_weights: Literal["learned", "random"] = setting("learned", "'random' is what the authors' code does.")
    diversity: float = setting(0.5, "Penalty on a span that overlaps and resembles a chosen one.")
    fixed_target: bool = setting(True, "Keep reconstruction from moving its target, which it would make constant.")
    readings: bool = setting(True, "Also learn to read the words, the voice and the face each alone.")
    caution: float = setting(
        0.0, "Voice and face are ignored unless the voice moves the words' verdict by more than this."
    )
    score_labels: Literal["polarity", "arousal"] = setting(
        "polarity", "What a score is called: negative, neutral or positive; or subdued, ordinary or animated."
    )
    standardize: bool = setting(True, "Scale features by the training split's mean and deviation.")
    centre: bool = setting(False, "Subtract each utterance's own mean from its audio and face features.")
    mask_padding: bool = setting(True, "Ignore padding. Without it, sequences have fixed lengths, as in the paper.")
    audio_length: int = setting(600, "Most audio steps of an utterance.", low=3)
    face_length: int = setting(300, "Most face steps of an utterance.", low=3)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % 2 or self.width % self.heads:
            raise UsageError(f"--width {self.width} must be even and divisible by --heads {self.heads}.")
        if not self.modalities:
            raise UsageError("The model has no modality left: check --modalities against the data.")
        candidates = sum(self.granularities)
        chooses_among_spans = self.retrieval == "windows" and self.ranking != "all"
        if chooses_among_spans and max(self.k_audio, self.k_face) > candidates:
            raise UsageError(f"--k-audio and --k-face cannot exceed the {candidates} candidate spans.")
        if self.retrieval == "steps" and self.ranking != "similarity":
            raise UsageError("--retrieval steps needs --ranking similarity.")

    @property
    def streams(self) -> tuple[str, ...]:
        """The streams, of audio and face, that the model has a branch for."""
        return tuple(name for name in STREAMS if name in self.modalities)

    @property
    def read_alone(self) -> tuple[str, ...]:
        """The modalities that get a reading: a prediction from that modality alone.

        In a model of one modality, the reading is the model's own prediction.
        """
        if self.readings or len(self.modalities) == 1:
            return self.modalities
        return ()

    @property
    def reading_heads(self) -> tuple[str, ...]:
        """The streams whose reading comes from a linear head of its own."""
        if self.readings and len(self.modalities) > 1:
            return self.streams
        return ()

    @property
    def reads_words(self) -> bool:
        """Whether the model has a text encoder, and so takes words and not precomputed text features."""
        return "text" in self.modalities and self.text_model != "features"


@dataclass(frozen=True)
class TrainConfig(Settings):
    """The settings that matter only while a model is trained. Each is an option of `train`."""

    epochs: int = setting(10, "Passes over the training split.", low=1)
    batch_size: int = setting(32, "Utterances per step.", low=1)
    learning_rate: float = setting(3e-4, "AdamW's rate. Full fine-tuning needs about 2e-5.")
    weight_decay: float = setting(0.01, "On matrices only.")
    schedule: Literal["decay", "constant"] = setting("decay", "'decay' warms up, falls linearly and clips gradients.")
    keep: Literal["best", "last"] = setting(
        "best", "Epoch to keep. 'last' suits a validation split too small to judge."
    )
    loss: Literal["absolute", "squared"] = setting("absolute", "For scores. 'squared' learns the mean, not the median.")
    alpha: float = setting(0.1, "Weight of the reconstruction loss.")
    reading_weight: float = setting(0.3, "Weight of the loss on each reading.", low=0.01)
    label_smoothing: float = setting(0.0, "Share of each class label that is spread over all classes.", high=1)
    temperature: float = setting(1.0, "Divides a classifier's logits afterwards; above 1, it is less sure.", low=0.1)
    probe: float = setting(1.0, "Weight of a linear head on the text's state, which gets a new encoder learning.")
    text_dropout: bool = setting(True, "Keep the text encoder's dropout. A few epochs on much text need none.")
    seed: int = setting(0, "Seed of every random choice.")
    freeze: tuple[Literal["text", "streams", "head"], ...] = setting(
        (), "With --init, keep the text encoder, all that reads voice and face, or the last fusion."
    )
    modality_dropout: float = setting(0.1, "Chance that an utterance loses its audio, or its face.", high=1)
    augment: float = setting(0.0, "Strength of random crops, offsets and noise on audio and face features.")
    timbre: float = setting(0.0, "How far a voice's features may be moved towards another speaker's; 1 is all the way.")
    restyle: float = setting(0.3, "Chance that a text loses or gains case and punctuation.", high=1)
    borrow_text: bool = setting(False, "Give recordings the words of text-only rows, neutral or of their class.")
    votes: float = setting(0.5, "Share of a target that comes from the raters' votes, where a row has them.", high=1)
    agree: float = setting(0.3, "Chance that a composed utterance's other part shows the same.", high=1)
    disagree: float = setting(0.1, "Chance that it is drawn at random. Otherwise it is neutral.", high=1)
    doubt: float = setting(
        0.4, "How much less a voice counts beside a calm face, or a face beside a calm voice.", high=1
    )
    anchor: float = setting(0.0, "Penalty on moving a regression score away from the text-only score.")


# What the paper's experiments share, where it differs from the defaults above.
_PAPER: dict[str, Any] = {
    "text_model": "google-bert/bert-base-uncased",
    "tuning": "full",
    "text_pooling": "first",
    "probe": 0.0,
    "readings": False,
    "text_length": 50,
    "heads": 16,
    "layers": 3,
    "fusion_width": 2048,
    "attention_dropout": 0.5,
    "diversity": 0.0,
    "fixed_target": False,
    "standardize": False,
    "mask_padding": False,
    "audio_length": 50,
    "face_length": 50,
    "epochs": 50,
    "batch_size": 128,
    "learning_rate": 2e-5,
    "weight_decay": 1e-4,
    "schedule": "constant",
    "seed": 5576,
    "modality_dropout": 0.0,
    "restyle": 0.0,
}
_UNALIGNED = _PAPER | {"audio_length": 500, "face_length": 375, "batch_size": 64}
_WITH_CONTEXT = _PAPER | {"context": True, "batch_size": 64}
_CHERMA = _PAPER | {
    "text_model": "features",
    "text_language": "zh",
    "text_length": 80,
    "face_length": 16,
    "width": 192,
    "layers": 6,
    "k_audio": 15,
    "k_face": 15,
    "alpha": 0.05,
    "epochs": 20,
    "weight_decay": 0.0,
}
PRESETS: dict[str, dict[str, Any]] = {
    "mosi-aligned": _PAPER | {"k_face": 5, "learning_rate": 5e-5},
    "mosi-unaligned": _UNALIGNED | {"k_audio": 10},
    "mosei-aligned": _PAPER | {"layers": 4},
    "mosei-unaligned": _UNALIGNED | {"alpha": 0.3},
    "cherma": _CHERMA,
    # The authors give no settings for these two: the lengths are GLoMo's, and the rest lies in the paper's grid.
    "ur-funny": _WITH_CONTEXT | {"text_length": 80, "audio_length": 80, "face_length": 80},
    "mustard": _WITH_CONTEXT | {"text_length": 70, "audio_length": 70, "face_length": 70},
}
