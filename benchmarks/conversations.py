"""Conversations spliced from clips of single speakers, with the truth of who speaks when."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import sound_of
from scripts.corpora import clips
from scripts.synthetic import RATE, silence

STEP = RATE // 50
SECONDS = 60


class Turn(NamedTuple):
    speaker: str
    start: float
    end: float
    source: Path
    offset: float  # where in its source it begins


class Talk(NamedTuple):
    sound: np.ndarray
    turns: list[Turn]

    def speaker_at(self, time: float) -> str:
        return min(self.turns, key=lambda turn: max(turn.start - time, time - turn.end)).speaker


def clips_by_speaker(data: Path, corpus: str, modes: Sequence[str]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for row in clips(data, corpus):
        if row["mode"] in modes:
            found[row["speaker"]].append(Path(row["path"]))
    return found


def excerpts(paths: Sequence[Path], random: np.random.Generator) -> Iterator[tuple[Path, float, np.ndarray]]:
    """Stretches of 1 to 8 s, without silence at their ends. They often end in mid-sentence, at a quiet moment."""
    for path in np.resize(random.permutation(np.array(paths)), 1000):
        sound = sound_of(path)
        levels = np.sqrt(np.square(sound[: len(sound) // STEP * STEP]).reshape(-1, STEP).mean(axis=1))
        calm, loud = np.convolve(levels, np.ones(5), "same"), np.flatnonzero(levels > 0.12 * np.percentile(levels, 95))
        past = 0
        while len(rest := loud[loud >= past]) and rest[-1] - rest[0] >= 50:
            wanted = rest[0] + random.integers(70, 380)
            past = len(levels) if wanted > rest[-1] - 50 else wanted - 20 + calm[wanted - 20 : wanted + 20].argmin()
            first, last = max(rest[0] - 2, 0), rest[rest < past][-1] + 3
            if last - first >= 50:
                yield path, first * STEP / RATE, sound[first * STEP : last * STEP] * 0.1 / np.percentile(levels, 95)


def talk(voices: dict[str, list[Path]], count: int, seed: int, seconds: float = SECONDS) -> Talk:
    """`count` of the voices take turns, with gaps of 0 to 0.3 s. Each speaks at least twice."""
    random = np.random.default_rng([seed, count])
    people = random.choice(sorted(voices), count, replace=False).tolist()
    sources = {person: excerpts(voices[person], random) for person in people}
    parts, turns, now = [], list[Turn](), 0.0
    while now < seconds or len(turns) < 2 * count:
        others = [person for person in people if not turns or person != turns[-1].speaker] or people
        speaker = people[len(turns) % count] if len(turns) < 2 * count else others[random.integers(len(others))]
        source, offset, sound = next(sources[speaker])
        turns.append(Turn(speaker, now, now + len(sound) / RATE, source, offset))
        parts += [sound, silence(random.uniform(0, 0.3))]
        now += (len(sound) + len(parts[-1])) / RATE
    return Talk(np.concatenate(parts).astype(np.float32), turns)
