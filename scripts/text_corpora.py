"""The corpora of text: typed as Whisper types, on one scale, and with one set of emotions."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from r3dg.records import NEUTRAL, polarity_of
from r3dg.training.augment import restyled
from scripts.corpora import read_rows

SENTENCES = Path(__file__).parent / "sentences"

# Each fine emotion's place among our seven, as GoEmotions' authors group them, and our own choice of its sentiment.
FINE_EMOTIONS = {
    "happy": {"admiration": 1.8, "amusement": 1.2, "approval": 0.8, "caring": 0.7, "desire": 0.4, "excitement": 1.8}
    | {"gratitude": 1.2, "joy": 1.7, "love": 2.2, "optimism": 1.0, "pride": 1.8, "relief": 1.3},
    "anger": {"anger": -1.8, "annoyance": -1.5, "disapproval": -1.2},
    "sad": {"disappointment": -1.6, "embarrassment": -1.2, "grief": -2.0, "remorse": -0.8, "sadness": -1.6},
    "fear": {"fear": -1.3, "nervousness": -1.2},
    "disgust": {"disgust": -2.0},
    "surprise": {"confusion": 0.0, "curiosity": 0.0, "realization": 0.0, "surprise": 0.0},
    NEUTRAL: {NEUTRAL: 0.0},
}
EMOTION_OF = {fine: emotion for emotion, members in FINE_EMOTIONS.items() for fine in members}
SENTIMENT_OF = {fine: score for members in FINE_EMOTIONS.values() for fine, score in members.items()}
SIGNS = {"negative": -1, NEUTRAL: 0, "positive": 1}

NAMES = "Anna Ben Carlos Dana Emre Fatima George Hana Ivan Jamal Kate Li Maria Noah Olga Priya Sam Tom".split()  # noqa: SIM905
PLACES = ["Boston", "Cairo", "Leeds", "Lima", "Madrid", "Ohio", "Osaka", "Perth"]
UNSPOKEN = re.compile(
    r"https?://\S+|##URL##|@\S+|\((umm|uhh|ehh|stutters?)\)|&\w+;|(?<!\w)/s\b|[:;=]-?[()DP/]+(?!\w)|<3|\\n"
    r"|[#*_~^<>|\\\[\]\ufe0f\u200d\u2190-\u2bff\U0001f000-\U0001ffff]"
)
PLAIN_PUNCTUATION = str.maketrans({"’": "'", "‘": "'", "“": "", "”": "", '"': "", "…": "...", "—": ", "})
GROUPS_FOR_A_TEMPLATE = 10


@dataclass(frozen=True)
class Sentence:
    text: str
    mode: str
    sentiment: float  # -3..3
    emotion: str = ""  # one of the seven, where the corpus gives exactly one
    fine_emotion: str = ""  # GoEmotions' own
    polarity: str = ""  # negative, neutral or positive, where people judged that
    language: str = "en"
    kind: str = ""  # a part of its corpus that is reported apart


def as_whisper_types(text: str, random: Random) -> str:
    """Without emoji, tags and placeholders, from a capital to a full stop."""
    text = re.sub(r"\[(NAME|PERSON)\]|@user|@<username>", lambda _: random.choice(NAMES), text)
    text = re.sub(r"\[(LOCATION|RELIGION)\]", lambda _: random.choice(PLACES), text)
    text = " ".join(UNSPOKEN.sub(" ", text).translate(PLAIN_PUNCTUATION).split())
    text = re.sub(r"([!?])[!?]+", r"\1", re.sub(r" ([,.!?])", r"\1", text))
    if text.isupper():
        return restyled(text)
    return text[:1].upper() + text[1:] + "." * text[-1:].isalnum()


def _reviews(name: str) -> Callable[[Path], Iterator[Sentence]]:
    def read(data: Path) -> Iterator[Sentence]:
        for row in read_rows(data / "transcripts" / f"{name}.csv"):
            yield Sentence(row["text"], row["mode"], float(row["label"]), polarity=polarity_of(float(row["label"])))

    return read


def _meld(data: Path) -> Iterator[Sentence]:
    for split, mode in (("train", "train"), ("dev", "valid"), ("test", "test")):
        for row in read_rows(data / "transcripts" / f"meld_{split}_sent_emo.csv"):
            polarity, emotion = row["Sentiment"], EMOTION_OF[row["Emotion"]]
            yield Sentence(row["Utterance"], mode, 1.3 * SIGNS[polarity], emotion, polarity=polarity)


def _dynasent(data: Path) -> Iterator[Sentence]:
    for row in read_rows(data / "words" / "dynasent.csv"):
        polarity = row["label"]
        yield Sentence(row["text"], row["mode"], 1.6 * SIGNS[polarity], polarity=polarity, kind=f"round {row['round']}")


def _cebab(data: Path) -> Iterator[Sentence]:
    for row in read_rows(data / "words" / "cebab.csv"):
        score = 1.3 * (int(row["stars"]) - 3)
        yield Sentence(row["text"], row["mode"], score, polarity=polarity_of(score) if score else "")  # 3 is mixed


def _emobank(data: Path) -> Iterator[Sentence]:
    for row in read_rows(data / "words" / "emobank.csv"):
        yield Sentence(row["text"], row["mode"], round(min(max(1.8 * (float(row["valence"]) - 3), -3), 3), 2))


def _emotions(name: str) -> Callable[[Path], Iterator[Sentence]]:
    """A corpus whose rows name one emotion or several. XED's anticipation and trust have no place among ours."""

    def read(data: Path) -> Iterator[Sentence]:
        random = Random(0)
        for row in read_rows(data / "words" / f"{name}.csv"):
            if fine := [emotion for emotion in row["emotions"].split() if emotion in EMOTION_OF]:
                emotions = {EMOTION_OF[emotion] for emotion in fine}
                yield Sentence(
                    *(row["text"], row["mode"], round(sum(map(SENTIMENT_OF.__getitem__, fine)) / len(fine), 2)),
                    emotion=emotions.pop() if len(emotions) == 1 else "",
                    fine_emotion=random.choice(fine) if name == "goemotions" else "",
                    language=row.get("language", "en"),
                )

    return read


def _umsab(data: Path) -> Iterator[Sentence]:
    for row in read_rows(data / "words" / "umsab.csv"):
        yield Sentence(row["text"], row["mode"], SIGNS[row["label"]], polarity=row["label"], language=row["language"])


def _interviews(_: Path) -> Iterator[Sentence]:
    """Our own model-labelled sentences. A tenth of the wordings are for validation, and the test has its own file."""
    random, groups = Random(0), (SENTENCES / "groups.txt").read_text("utf-8").splitlines()
    for row in read_rows(SENTENCES / "train.csv"):
        mode = "valid" if random.random() < 0.1 else "train"
        texts = {row["text"].replace("{group}", group) for group in random.sample(groups, GROUPS_FOR_A_TEMPLATE)}
        yield from (_own_sentence(row | {"text": text}, mode) for text in sorted(texts))
    yield from (_own_sentence(row, "test") for row in read_rows(SENTENCES / "test.csv"))


def _own_sentence(row: dict[str, str], mode: str) -> Sentence:
    score = float(row["sentiment"])
    return Sentence(
        row["text"],
        mode,
        score,
        row["emotion"],
        polarity=polarity_of(score),
        language=row["language"],
        kind=row["kind"],
    )


CORPORA = {
    "mosi": _reviews("mosi"),
    "mosei": _reviews("mosei"),
    "meld": _meld,
    "dynasent": _dynasent,
    "cebab": _cebab,
    "emobank": _emobank,
    "goemotions": _emotions("goemotions"),
    "xed": _emotions("xed"),
    "brighter": _emotions("brighter"),
    "umsab": _umsab,  # for evaluation only
    "interviews": _interviews,
}


def sentences(data: Path, corpus: str, *modes: str) -> list[Sentence]:
    """Those of a corpus in the given splits, as Whisper would type them."""
    random = Random(0)
    typed = (replace(one, text=as_whisper_types(one.text, random)) for one in CORPORA[corpus](data))
    return [one for one in typed if one.mode in modes and re.search(r"\w", one.text)]
