"""What the bundled models read in words alone, corpus by corpus and language by language.

usage: python -m benchmarks.words DATA [--only validation test languages]
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.common import run_parts, scorer, share, verdicts
from r3dg.models.samples import Sample
from r3dg.records import NEUTRAL, polarity_of
from scripts.text_corpora import Sentence, sentences

EUROPEAN = ("de", "es", "fr", "it", "pt")
WITHOUT_OPINION = ("identity", "non-answer", "question")  # kinds of our own sentences


def predicted(model: str, rows: Sequence[Sentence]) -> np.ndarray:
    return verdicts(model, [scorer(model).for_language(row.language)(Sample(row.text)).logits for row in rows])


def polarities(rows: Sequence[Sentence]) -> np.ndarray:
    return np.array([polarity_of(float(score)) for score in predicted("sentiment", rows)])


def grouped(rows: Sequence[Sentence], field: str) -> dict[str, list[Sentence]]:
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, field)].append(row)
    return dict(sorted(groups.items()))


def three_classes(name: str, rows: Sequence[Sentence]) -> float:
    f1 = 100 * f1_score([row.polarity for row in rows], polarities(rows), average="macro")
    print(f"{name}, {len(rows)} sentences: sentiment's macro F1 {f1:.1f}", flush=True)
    return f1


def scores(name: str, rows: Sequence[Sentence]) -> None:
    true, given = np.array([row.sentiment for row in rows]), predicted("sentiment", rows)
    error, correlation = abs(true - given).mean(), np.corrcoef(true, given)[0, 1]
    print(f"{name}, {len(rows)} sentences: MAE {error:.3f}, correlation {correlation:.3f}", flush=True)


def emotions(name: str, rows: Sequence[Sentence]) -> None:
    rows = [row for row in rows if row.emotion]
    true, given = [row.emotion for row in rows], predicted("emotion", rows)
    macro, weighted = (100 * f1_score(true, given, average=average) for average in ("macro", "weighted"))
    print(f"{name}, {len(rows)} sentences: emotion's macro F1 {macro:.1f}, weighted F1 {weighted:.1f}", flush=True)


def interviews(rows: Sequence[Sentence]) -> None:
    for kind, own in grouped(rows, "kind").items():
        share(f"  {kind}: sentiment as labelled", polarities(own) == [row.polarity for row in own])
    plain = [row for row in rows if row.kind in WITHOUT_OPINION and row.polarity == NEUTRAL]
    share("identity, non-answers and questions: sentiment neutral", polarities(plain) == NEUTRAL)
    share("identity, non-answers and questions: emotion neutral", predicted("emotion", plain) == NEUTRAL)


def english(data: Path, mode: str) -> None:
    for kind, rows in grouped(sentences(data, "dynasent", mode), "kind").items():
        three_classes(f"DynaSent, {kind}", rows)
    three_classes("MELD", sentences(data, "meld", mode))
    scores("MOSI", sentences(data, "mosi", mode))
    scores("MOSEI", sentences(data, "mosei", mode))
    emotions("GoEmotions", sentences(data, "goemotions", mode))
    emotions("MELD", sentences(data, "meld", mode))
    interviews([row for row in sentences(data, "interviews", mode) if row.language == "en"])


def validation(data: Path, _work: Path) -> None:
    english(data, "valid")


def test(data: Path, _work: Path) -> None:
    english(data, "test")


def languages(data: Path, _work: Path) -> None:
    tweets = grouped(sentences(data, "umsab", "valid"), "language")
    f1 = {language: three_classes(f"umsab, {language}", rows) for language, rows in tweets.items()}
    print(f"umsab, the mean of {', '.join(EUROPEAN)}: {np.mean([f1[language] for language in EUROPEAN]):.1f}")
    hits: list[bool] = []
    with_one_emotion = [row for row in sentences(data, "brighter", "valid") if row.emotion]
    for language, rows in grouped(with_one_emotion, "language").items():
        own = predicted("emotion", rows) == [row.emotion for row in rows]
        share(f"BRIGHTER, {language}: emotion's accuracy", own)
        hits += own.tolist()
    share("BRIGHTER, all", hits)


if __name__ == "__main__":
    run_parts(__doc__, validation, test, languages)
