"""What the bundled models read in a voice or a face alone, `arousal` included. No words are needed.

usage: python -m benchmarks.readings DATA [--only validation test]
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import recall_score, roc_auc_score

from benchmarks.common import run_parts, scorer, share, verdicts
from r3dg.models.config import MODALITIES
from r3dg.models.samples import Sample
from r3dg.pipeline.predictions import CLEAR_SCORE
from r3dg.records import NEUTRAL_BAND
from r3dg.training.sources import load
from r3dg.training.targets import Labels
from scripts.corpora import WITHOUT_WORDS, clips, extracted

OLDEST_CHILD = 15
PLAIN_WORDS = "The meeting is on Tuesday."


def rows_of(data: Path, corpus: str, mode: str) -> list[dict[str, str]]:
    return [row for row in clips(data, corpus) if row["mode"] == mode]


def samples_of(data: Path, work: Path, corpus: str, mode: str) -> list[Sample]:
    dataset = extracted(rows_of(data, corpus, mode), work / f"{corpus}-{mode}", *WITHOUT_WORDS)
    return [
        example.sample for example in load([dataset], Labels(scorer("emotion").checkpoint.history.relabel)).examples
    ]


def read(model: str, part: str, samples: Sequence[Sample]) -> np.ndarray:
    return verdicts(model, [scorer(model)(sample).readings[part] for sample in samples])


def auc(scores: np.ndarray, labels: np.ndarray, upper: Sequence[str], lower: Sequence[str]) -> float:
    counted = np.isin(labels, [*upper, *lower])
    return roc_auc_score(np.isin(labels, upper)[counted], scores[counted])


def acted(corpus: str, part: str, samples: Sequence[Sample]) -> None:
    samples = [sample for sample in samples if sample.has(part)]
    labels = np.array([sample.label for sample in samples])
    valence = auc(read("sentiment", part, samples), labels, ["happy"], ["anger", "sad"])
    recall = recall_score(labels, read("emotion", part, samples), labels=np.unique(labels), average="macro")
    print(f"{corpus}, {len(samples)} clips, {part}: sentiment's AUC {valence:.3f}, emotion's mean recall {recall:.1%}")
    if part == "audio":
        arousal = auc(read("arousal", part, samples), labels, ["anger", "happy"], ["sad", "neutral"])
        print(f"  arousal's AUC {arousal:.3f}")


def fused(corpus: str, samples: Sequence[Sample]) -> None:
    given = verdicts("emotion", [scorer("emotion")(replace(sample, text=PLAIN_WORDS)).logits for sample in samples])
    share(f"{corpus} with plain words: emotion's accuracy", given == [sample.label for sample in samples])


def calm(name: str, samples: Sequence[Sample]) -> None:
    scores = read("sentiment", "audio", samples)
    print(f"{name}, {len(samples)} clips, audio:")
    share("  sentiment below -0.5", scores < -NEUTRAL_BAND)
    share("  sentiment clear enough for mixed_signals", abs(scores) >= CLEAR_SCORE)
    share("  emotion neutral", read("emotion", "audio", samples) == "neutral")
    share("  arousal ordinary", abs(read("arousal", "audio", samples)) <= NEUTRAL_BAND)


def reviews(data: Path, work: Path, mode: str) -> None:
    """MOSI's reviewers with their transcripts: how often natural speech is flagged, and by which parts."""
    rows, signs = rows_of(data, "mosi", mode), []
    for row, sample in zip(rows, samples_of(data, work, "mosi", mode), strict=True):
        readings = scorer("sentiment")(replace(sample, text=row["text"])).readings
        scores = np.ravel([readings.get(part, [0.0]) for part in MODALITIES])
        signs.append(np.sign(scores) * (abs(scores) >= CLEAR_SCORE))
    words, voice, face = np.transpose(signs)
    print(f"mosi, {len(rows)} clips:")
    share("  mixed_signals", np.ptp(signs, axis=1) == 2)
    share("  the voice against the words", words * voice < 0)
    share("  the face against the words", words * face < 0)


def measure(data: Path, work: Path, mode: str, other_corpora: Sequence[str]) -> None:
    for corpus in ("cremad", *other_corpora):
        acted(corpus, "audio", samples_of(data, work, corpus, mode))
    for part in ("audio", "face"):
        acted("ravdess", part, samples_of(data, work, "ravdess", mode))
    for corpus in ("cremad", "ravdess", "readers"):
        fused(corpus, samples_of(data, work, corpus, mode))
    for corpus in ("readers", "mosi"):
        calm(corpus, samples_of(data, work, corpus, mode))
    for corpus in other_corpora:
        neutral = [sample for sample in samples_of(data, work, corpus, mode) if sample.label == "neutral"]
        calm(f"{corpus}'s neutral clips", neutral)
    learners = samples_of(data, work, "learners", mode)
    ages = [int(row["age"]) for row in rows_of(data, "learners", mode)]
    calm("children", [sample for sample, age in zip(learners, ages, strict=True) if age <= OLDEST_CHILD])
    calm("older learners", [sample for sample, age in zip(learners, ages, strict=True) if age > OLDEST_CHILD])
    reviews(data, work, mode)


def validation(data: Path, work: Path) -> None:
    measure(data, work, "valid", ["tess", "emovo"])


def test(data: Path, work: Path) -> None:
    measure(data, work, "test", ["urdu"])


if __name__ == "__main__":
    run_parts(__doc__, validation, test)
