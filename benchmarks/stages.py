"""Each stage alone, on one core, over the long video; and for the networks, the least that this core could take.

That limit is a network's multiplications at the rate of one large matrix product. For Whisper's decoder, which
writes a token at a time, it is reading the weights once for each token.

usage: OPENBLAS_NUM_THREADS=1 taskset -c 0 python -m benchmarks.stages DATA
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from timeit import repeat

import numpy as np
import torch

from benchmarks.common import joined_video, parser
from r3dg.api.scoring import Scoring
from r3dg.engine.options import Options
from r3dg.extractors.decode.frames import FrameReader
from r3dg.extractors.decode.media import probe
from r3dg.extractors.decode.sound import read_sound
from r3dg.extractors.face import mouth
from r3dg.extractors.face.tracking import Tracker
from r3dg.extractors.speech.alignment import align
from r3dg.extractors.speech.levels import phrases
from r3dg.extractors.speech.sentences import cut_utterances
from r3dg.extractors.speech.text import Request, join_words, split_words
from r3dg.extractors.speech.whisper import trimmed_seconds
from r3dg.extractors.timing import STEP_RATE, step_count, ticks
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.samples import Sample
from r3dg.pipeline.channel import Excerpt
from r3dg.pipeline.recipe import Recipe
from r3dg.pipeline.segment import MARGIN_SECONDS
from r3dg.pipeline.stages import PHRASE_SECONDS

# Multiplications for each 20 ms step: in 8 bits, in float32, and in attention for each other step of the window.
WAV2VEC2 = 48.8e6 + 85.3e6, 0.3e6 + 4.7e6, 12 * 2 * 768
HALF_WAV2VEC2 = 48.8e6 + 42.8e6, 0.3e6 + 4.7e6, 6 * 2 * 768
WHISPER_ENCODER = 18.9e6 + 3.1e6, 1.0e6, 6 * 2 * 512
WHISPER_DECODER_BYTES = 22.0e6 + 26.6e6  # its layers, and its vocabulary
RESNET = 319e6  # multiplications for a grey 96 px crop, in 8 bits
SIDE = 2048


def machine() -> tuple[float, float, float]:
    """A second's multiplications in 8 bits and in float32, and its bytes read from memory."""
    small, wide, memory = torch.ones(SIDE, SIDE, dtype=torch.int8), torch.ones(SIDE, SIDE).to_mkldnn(), np.ones(2**25)
    jobs = (
        (lambda: torch._int_mm(small, small), SIDE**3),
        (lambda: torch.nn.functional.linear(wide, wide), SIDE**3),  # oneDNN: NumPy's BLAS reaches half as much
        (memory.max, memory.nbytes),
    )
    int8, float32, read = (size / min(repeat(job, number=1)) for job, size in jobs)
    return int8, float32, read


def main() -> None:
    args = parser(__doc__).parse_args()
    args.work.mkdir(exist_ok=True)
    media = probe(joined_video(args.data, args.work))
    recipe = Recipe().pinned()
    scoring = Scoring({"sentiment": Checkpoint.open("sentiment")}, False, recipe, Options(device="cpu"))
    networks, rate = scoring.networks, recipe.face_rate
    int8, float32, read = machine()
    print(
        f"{int8 / 1e9:.0f} G multiplications a second in 8 bits, {float32 / 1e9:.0f} in float32; {read / 1e9:.0f} GB/s"
    )
    seconds, limits = Counter[str](), Counter[str]()

    @contextmanager
    def stage(name: str, limit: float = 0) -> Iterator[None]:
        began = perf_counter()
        yield
        seconds[name] += perf_counter() - began
        limits[name] += limit

    def least(costs: tuple[float, float, float], steps: float) -> float:
        return steps * (costs[0] / int8 + (costs[1] + costs[2] * steps) / float32)

    with stage("loading the models"):
        speech, whisper, wav2vec2 = networks["speech_detector"], networks["whisper"], networks["aligner"]
        detector, faces, voice = networks["face_detector"], networks["face_encoder"], networks["audio_encoder"]
        scorer = networks["scorers"].by_model["sentiment"]
    with stage("decoding sound"):
        blocks = list(read_sound(media))
    with stage("speech detection"):
        windows = [pair for pair in speech.windows(blocks) if pair[0].voiced_seconds]
    reader = FrameReader(media, 1)
    for window, samples in windows:
        with stage("Whisper", least(WHISPER_ENCODER, trimmed_seconds(samples) * STEP_RATE)):
            text = whisper(samples, window.voiced_seconds, Request()).text
        limits["Whisper"] += len(whisper.tokenizer().encode(text)) * WHISPER_DECODER_BYTES / read
        parts = phrases(samples, PHRASE_SECONDS)
        with stage("wav2vec2, for logits", sum(least(WAV2VEC2, step_count(len(part))) for part in parts)):
            logits = np.concatenate([wav2vec2(part)["logits"] for part in parts])
        with stage("alignment"):
            words = align(split_words(text), window.step_times, logits, networks["alphabet"])
        times = ticks(window.start, window.end, rate)
        with stage("decoding pictures"):
            pictures = list(reader.pictures(times, rate))
        with stage("finding and cropping faces"):
            tracks, crops = Tracker(detector).run(times, pictures)
        with stage("mouth movement"):
            mouth.activity(tracks, crops)
        with stage("ResNet18", len(crops) * RESNET / int8):
            features = faces(crops)
        for utterance in cut_utterances(words):
            own = window.part(utterance[0].start - MARGIN_SECONDS, utterance[-1].end + MARGIN_SECONDS)
            with stage("wav2vec2, for each utterance", least(HALF_WAV2VEC2, len(own.step_times))):
                heard = voice(Excerpt(window, samples).samples_of(own))["features"]
            rows = heard[:: round(STEP_RATE / recipe.audio_rate)], features[: round((own.end - own.start) * rate)]
            with stage("RoBERTa and R3DG"):
                scorer(Sample(join_words([word.word for word in utterance]), *rows))
    for name, spent in seconds.items():
        limit = f", {spent / limits[name]:.1f}× the limit" if limits[name] else ""
        print(f"{name}: {spent:.2f} s, {1000 * spent / media.duration:.1f} ms for each second{limit}")


if __name__ == "__main__":
    main()
