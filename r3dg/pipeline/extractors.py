"""The extractors that a recipe names, each imported and loaded when first needed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load_file

from r3dg.engine.cache import Arrays
from r3dg.engine.options import Options
from r3dg.extractors.face.detection import YUNET, detector_identity, load_detector
from r3dg.extractors.voice.voiceprints import VOICE_MODEL, VoicePrinter
from r3dg.models.checkpoint import WEIGHTS_DIR
from r3dg.pipeline.recipe import Recipe
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute
from r3dg.runtime.lazy import Once
from r3dg.runtime.on_demand import OnDemand

if TYPE_CHECKING:
    from r3dg.extractors.face.encoder import FaceEncoder
    from r3dg.extractors.speech.alignment import Alphabet
    from r3dg.extractors.speech.detection import SpeechDetector
    from r3dg.extractors.speech.whisper import Whisper

LIP_MATCH = WEIGHTS_DIR / "sync.safetensors"
VOICE_MAP = WEIGHTS_DIR / "voices.safetensors"


class Extractors:
    def __init__(self, recipe: Recipe, options: Options, compute: Compute) -> None:
        face_weights = face_weights_of(recipe)
        yunet, voice_file = Once(partial(_yunet_file, options)), Once(partial(_voice_file, options))
        # Where one model does both jobs, the aligner's pass gives a window's features too.
        shared_layers = recipe.audio_layer if recipe.aligner == recipe.audio_model else ()

        networks: dict[str, Once[Any]] = {}

        def network(name: str, load: Callable[[], Any]) -> Once[Any]:
            """With a GPU, it is a call to the process that owns it."""
            networks[name] = Once(lambda: partial(options.gpu_socket.call, name) if options.gpu_socket else load())
            return networks[name]

        self.networks = networks
        self.whisper = network("whisper", lambda: _whisper(recipe.whisper, compute))
        self.other_whisper = network("other_whisper", lambda: _whisper(recipe.other_whisper, compute))
        self.aligner = network("aligner", lambda: _listener(recipe.aligner, compute, shared_layers, letters=True))
        self.voice = network("voice", lambda: _listener(recipe.audio_model, compute, recipe.audio_layer, letters=False))
        self.face_encoder = network("face_encoder", lambda: _face_encoder(face_weights, compute))

        self.on_demand = OnDemand()
        self.speech_detector = Once(_speech_detector)
        self.alphabet = Once(partial(_alphabet, recipe.aligner))
        self.yunet_file, self.voice_file = yunet, voice_file
        self.voice_printer = Once(lambda: VoicePrinter(voice_file()))  # type: ignore[arg-type]
        self.sample_prints: dict[str, np.ndarray] = {}  # of --voice, by content, so that a batch hears each once
        self.voice_map = Once(partial(load_file, VOICE_MAP))
        self.face_detector = Once(lambda: load_detector(yunet()))
        self.lip_match = Once(lambda: load_file(LIP_MATCH)["match"])

        # For cache keys: the content of each one's weights, never a name or a path.
        self.identities: dict[str, Once[str | None]] = {
            "whisper": Once(partial(hub.identity, recipe.whisper)),
            "other_whisper": Once(partial(hub.identity, recipe.other_whisper)),
            "aligner": Once(partial(hub.identity, recipe.aligner)),
            "voice": Once(partial(hub.identity, recipe.audio_model)),
            "voice_printer": Once(lambda: hub.identity(str(file)) if (file := voice_file()) else "none"),
            "voice_map": Once(partial(hub.identity, str(VOICE_MAP))),
            "face_detector": Once(lambda: detector_identity(yunet())),
            "face_encoder": Once(partial(hub.identity, face_weights)),
            "lip_match": Once(partial(hub.identity, str(LIP_MATCH))),
        }


def face_weights_of(recipe: Recipe) -> str:
    return str(WEIGHTS_DIR / "face.safetensors") if recipe.face_weights == "ferplus" else recipe.face_weights


def _yunet_file(options: Options) -> Path | None:
    return Path(options.face_detector) if options.face_detector else YUNET.if_served(ask_hub=options.ask_hub)


def _voice_file(options: Options) -> Path | None:
    return Path(options.voice_model) if options.voice_model else VOICE_MODEL.if_served(ask_hub=options.ask_hub)


def _speech_detector() -> "SpeechDetector":
    from r3dg.extractors.speech.detection import SpeechDetector

    return SpeechDetector()


def _whisper(reference: str, compute: Compute) -> "Whisper":
    from r3dg.extractors.speech.whisper import Whisper

    return Whisper(reference, compute)


def _listener(
    reference: str, compute: Compute, layers: tuple[int, ...], *, letters: bool
) -> Callable[[np.ndarray], Arrays]:
    from r3dg.extractors.voice.prosody import prosody
    from r3dg.extractors.voice.wav2vec2 import Wav2Vec2

    return prosody if reference == "prosody" else Wav2Vec2(reference, compute, layers=layers, letters=letters)


def _alphabet(reference: str) -> "Alphabet | None":
    from r3dg.extractors.voice.wav2vec2 import alphabet

    return None if reference == "none" else alphabet(reference)


def _face_encoder(weights: str, compute: Compute) -> "FaceEncoder":
    from r3dg.extractors.face.encoder import FaceEncoder

    return FaceEncoder(weights, compute)
