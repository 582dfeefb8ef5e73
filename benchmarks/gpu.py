"""All five networks on CUDA: half precision and batched across clips, against float32 one clip at a time.

It needs no downloads and no PyAV: clips are arrays, and the full-size models have random weights, apart from the
bundled face encoder. So it leaves out decoding, speech detection, face detection and alignment.

usage: OPENBLAS_NUM_THREADS=1 python -m benchmarks.gpu
"""

import argparse
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch

from r3dg.extractors.face.encoder import CROP, FaceEncoder
from r3dg.extractors.mel import log_mel
from r3dg.extractors.speech.whisper_backends import TorchBackend
from r3dg.extractors.timing import SAMPLE_RATE
from r3dg.extractors.voice.wav2vec2 import Wav2Vec2
from r3dg.models.checkpoint import WEIGHTS_DIR, Checkpoint
from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample
from r3dg.models.scorer import Scorer
from r3dg.runtime.compute import Compute
from scripts import random_models

Clip = tuple[np.ndarray, np.ndarray]
TOKENS_PER_SECOND = 4


def networks(compute: Compute, wav2vec2: str, checkpoint: Checkpoint) -> Callable[[Clip], float]:
    vocabulary = random_models.WHISPER_VOCABULARY
    whisper = TorchBackend(random_models.whisper(), vocabulary, compute)
    audio = Wav2Vec2(wav2vec2, compute, layers=(6,), letters=True)
    faces, scorer = FaceEncoder(str(WEIGHTS_DIR / "face.safetensors"), compute), Scorer(checkpoint, compute)
    prompt = [vocabulary.start, vocabulary.languages["en"], vocabulary.tasks["transcribe"], vocabulary.no_timestamps]

    def score(clip: Clip) -> float:
        samples, crops = clip
        tokens = TOKENS_PER_SECOND * len(samples) // SAMPLE_RATE
        whisper.decode(whisper.encode(log_mel(samples, 80, 3000)), prompt, tokens)
        return float(scorer(Sample("word " * tokens, audio(samples)["features"][::5], faces(crops))).logits[0])

    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=512)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    random = np.random.default_rng(0)

    def clips(count: int) -> list[Clip]:
        return [
            (
                random.standard_normal(int(s * SAMPLE_RATE), np.float32),
                random.integers(256, size=(int(s * 5), CROP, CROP), dtype=np.uint8),
            )
            for s in random.uniform(2, 8, count)
        ]

    with TemporaryDirectory() as scratch:
        os.environ["R3DG_MODELS_DIR"], folder = scratch, Path(scratch)
        text = random_models.text(folder / "text", words="word")
        config = ModelConfig(audio_dim=768, face_dim=512, text_model=text, diversity=0)  # as the sentiment model
        models = random_models.wav2vec2(folder / "wav2vec2"), random_models.checkpoint(folder / "model", config)
        compute = Compute.choose("cuda")
        plain, batched = networks(Compute.choose("cuda", "float32"), *models), networks(compute, *models)
        ratios = []
        with ThreadPoolExecutor(compute.lanes) as threads:
            for run in range(args.runs + 1):  # the first one warms up
                work = clips(args.clips if run else compute.lanes)
                began = time.perf_counter()
                reference = list(map(plain, work[:48]))
                middle = time.perf_counter()
                scores = list(threads.map(batched, work))
                slow, fast = (middle - began) / len(reference), (time.perf_counter() - middle) / len(work)
                gap = np.abs(np.subtract(scores[: len(reference)], reference))
                print(
                    f"ms a clip: {slow * 1e3:.1f} plain, {fast * 1e3:.1f} batched; "
                    f"score gap mean {gap.mean():.4f}, largest {gap.max():.4f}"
                )
                ratios.append(slow / fast)
    memory = torch.cuda.max_memory_allocated() / 1e9
    print(f"{median(ratios[1:]):.1f}× on {torch.cuda.get_device_name()}, with {memory:.1f} GB of its memory")


if __name__ == "__main__":
    main()
