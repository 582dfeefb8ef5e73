"""The networks that a recipe names. Each is imported and loaded only when it is first needed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors.numpy import load_file

from r3dg.engine.cache import Arrays
from r3dg.engine.jobs import Job
from r3dg.engine.networks import Networks, NetworkSpec
from r3dg.engine.options import Options
from r3dg.extractors.face.detection import YUNET, detector_identity, load_detector
from r3dg.extractors.speakers.embeddings import SPEAKER_MODEL, SpeakerEmbedder
from r3dg.models.checkpoint import WEIGHTS_DIR
from r3dg.pipeline.recipe import Recipe
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute
from r3dg.runtime.lazy import Once

if TYPE_CHECKING:
    from r3dg.extractors.face.encoder import FaceEncoder
    from r3dg.extractors.speech.alignment import Alphabet
    from r3dg.extractors.speech.detection import SpeechDetector
    from r3dg.extractors.speech.whisper import Whisper

FERPLUS_WEIGHTS = WEIGHTS_DIR / "face.safetensors"
LIP_MATCH = WEIGHTS_DIR / "sync.safetensors"
SPEAKER_PROJECTION = WEIGHTS_DIR / "voices.safetensors"
OPTIONAL_NETWORKS = ("face_detector", "speaker_encoder")  # a run goes on without them if the hub refuses their files


def network_specs(recipe: Recipe, options: Options, compute: Compute) -> dict[str, NetworkSpec]:
    detector_file = Once(partial(_face_detector_file, options))
    speaker_encoder_file = Once(partial(_speaker_encoder_file, options))
    # Where one model does both jobs, the aligner's pass gives a window's audio features too.
    aligners_layers = recipe.audio_layer if recipe.aligner == recipe.audio_model else ()

    def on_gpu(load: Callable[[str, Compute], object], reference: str, settings: object = None) -> NetworkSpec:
        return NetworkSpec(partial(load, reference, compute), partial(hub.identity, reference), settings, uses_gpu=True)

    return {
        "speech_detector": NetworkSpec(_load_speech_detector),
        "whisper": on_gpu(_load_whisper, recipe.whisper),
        "other_whisper": on_gpu(_load_whisper, recipe.other_whisper),
        "aligner": on_gpu(partial(_load_wav2vec2, layers=aligners_layers, logits=True), recipe.aligner),
        "alphabet": NetworkSpec(partial(_load_alphabet, recipe.aligner)),
        "audio_encoder": on_gpu(
            partial(_load_wav2vec2, layers=recipe.audio_layer, logits=False), recipe.audio_model, recipe.audio_layer
        ),
        "speaker_encoder": NetworkSpec(
            load=lambda: SpeakerEmbedder(speaker_encoder_file()),  # type: ignore[arg-type]
            weights_digest=lambda: _file_identity(speaker_encoder_file()),
        ),
        "speaker_projection": NetworkSpec(
            load=partial(load_file, SPEAKER_PROJECTION), weights_digest=partial(_file_identity, SPEAKER_PROJECTION)
        ),
        "face_detector": NetworkSpec(
            load=lambda: load_detector(detector_file()), weights_digest=lambda: detector_identity(detector_file())
        ),
        "face_encoder": on_gpu(_load_face_encoder, face_weights_of(recipe)),
        "lip_match": NetworkSpec(
            load=lambda: load_file(LIP_MATCH)["match"], weights_digest=partial(_file_identity, LIP_MATCH)
        ),
    }


def can_diarize(job: Job, networks: Networks) -> bool:
    """Whether the job has speakers to tell apart by their voices, and this machine has the network for that."""
    return job.needs_diarization and networks.has("speaker_encoder")


def face_weights_of(recipe: Recipe) -> str:
    return str(FERPLUS_WEIGHTS) if recipe.face_weights == "ferplus" else recipe.face_weights


def _face_detector_file(options: Options) -> Path | None:
    return Path(options.face_detector) if options.face_detector else YUNET.if_served(ask_hub=options.ask_hub)


def _speaker_encoder_file(options: Options) -> Path | None:
    return Path(options.voice_model) if options.voice_model else SPEAKER_MODEL.if_served(ask_hub=options.ask_hub)


def _file_identity(file: Path | None) -> str | None:
    return hub.identity(str(file)) if file else None


def _load_speech_detector() -> "SpeechDetector":
    from r3dg.extractors.speech.detection import SpeechDetector

    return SpeechDetector()


def _load_whisper(reference: str, compute: Compute) -> "Whisper":
    from r3dg.extractors.speech.whisper import Whisper

    return Whisper(reference, compute)


def _load_wav2vec2(
    reference: str, compute: Compute, *, layers: tuple[int, ...], logits: bool
) -> Callable[[np.ndarray], Arrays]:
    """The reference "prosody" names hand-made features in its place."""
    from r3dg.extractors.audio.prosody import prosody
    from r3dg.extractors.audio.wav2vec2 import Wav2Vec2

    return prosody if reference == "prosody" else Wav2Vec2(reference, compute, layers=layers, logits=logits)


def _load_alphabet(reference: str) -> "Alphabet | None":
    """The characters that the aligner's logits stand for."""
    from r3dg.extractors.audio.wav2vec2 import alphabet

    return None if reference == "none" else alphabet(reference)


def _load_face_encoder(weights: str, compute: Compute) -> "FaceEncoder":
    from r3dg.extractors.face.encoder import FaceEncoder

    return FaceEncoder(weights, compute)
