"""Who spoke: on conversations spliced from test speakers, and on real meetings.

usage: python -m benchmarks.speakers DATA [--only words counts meetings known_voices faces]
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

import r3dg
from benchmarks.common import fitted, frames_of, run_parts, share, sound_of
from benchmarks.conversations import Talk, clips_by_speaker, talk
from r3dg.engine.jobs import Job, JobOptions
from r3dg.extractors.speakers.embeddings import SPEAKER_MODEL
from r3dg.pipeline.channel import Channel
from r3dg.pipeline.diarization import Diarization, diarize
from scripts.synthetic import RATE, write

FPS, HALF = 25, (320, 288)
LAYOUTS = ("gallery", "cuts", "off-camera")


@cache
def pipeline(data: Path) -> r3dg.Pipeline:
    return r3dg.Pipeline(voice_model=data / "models" / SPEAKER_MODEL.name)


def diarization_of(data: Path, path: Path, **options: object) -> Diarization:
    """The speakers alone, which takes a tenth of a whole run."""
    job, scoring = Job(path, options=JobOptions(**options)), pipeline(data)._pool().local_consumer
    with scoring.opened(job, scoring.content(job), scoring.cache) as runner:
        return diarize(job, [Channel(runner)], {}, scoring.known_people(job, scoring.cache), scoring.threads)[0]


def talks(data: Path, work: Path, corpus: str, counts: Sequence[int]) -> Iterator[tuple[Talk, Path, int]]:
    voices = clips_by_speaker(data, corpus, ["test"])
    for seed, count in enumerate(counts):
        spliced, path = talk(voices, count, seed), work / "talks" / f"{corpus}-{count}-{seed}.flac"
        yield spliced, path if path.exists() else write(path, None, spliced.sound, audio_codec="flac"), count


def rightly_given(pairs: Sequence[tuple[str | None, str]]) -> list[bool]:
    """Whether each word's found speaker is its true one, under the best one-to-one matching of the two."""
    counts = Counter(pairs)
    found, true = (list(dict.fromkeys(names)) for names in zip(*pairs, strict=True))
    rows, columns = linear_sum_assignment([[counts[a, b] for b in true] for a in found], maximize=True)
    matched = {(found[row], true[column]) for row, column in zip(rows, columns, strict=True)}
    return [pair in matched for pair in pairs]


def middle(word: r3dg.Word) -> float:
    return (word.start + word.end) / 2


def words(data: Path, work: Path) -> None:
    for corpus, counts, given in (("readers", [2, 3, 4] * 2, None), ("mosi", [2, 3] * 3, None), ("cremad", [2] * 6, 2)):
        right, mixed = [], []
        for spliced, path, _ in talks(data, work, corpus, counts):
            rows = pipeline(data).run(path, speakers=given)
            truths = [[spliced.speaker_at(middle(word)) for word in row.words] for row in rows]
            right += rightly_given([(row.speaker, true) for row, own in zip(rows, truths, strict=True) for true in own])
            mixed += [sum(count >= 2 for count in Counter(own).values()) > 1 for own in truths]
        share(f"{corpus}, words given to the right speaker", right)
        share("  rows with two words or more from each of two people", mixed)


def counts(data: Path, work: Path) -> None:
    plans = {"readers": [2, 3, 4] * 8 + [1] * 14, "mosi": [2, 3] * 6 + [1] * 10, "cremad": [1] * 14}
    for corpus, plan in plans.items():
        found = [
            (len(set(diarization_of(data, path).speakers)), count) for _, path, count in talks(data, work, corpus, plan)
        ]
        if several := [size == count for size, count in found if count > 1]:
            share(f"{corpus}, the right number of speakers", several)
        share(f"{corpus}, one person called one", [size == 1 for size, count in found if count == 1])


def meetings(data: Path, work: Path) -> None:
    turns = defaultdict(list)
    for fields in map(str.split, (data / "meetings" / "turns.rttm").read_text("utf-8").splitlines()):
        turns[fields[1]].append((fields[7], float(fields[3]), float(fields[3]) + float(fields[4])))
    right, flagged = [], defaultdict(list)
    for name, known in turns.items():
        pairs = []
        for row in pipeline(data).run(data / "meetings" / f"{name}.opus"):
            talking = [{who for who, start, end in known if start <= middle(word) < end} for word in row.words]
            pairs += [(row.speaker, min(people)) for people in talking if len(people) == 1]
            is_overlapped = np.mean([len(people) > 1 for people in talking]) >= 0.3
            flagged[is_overlapped].append(bool({"overlap", "voice_uncertain"} & set(row.flags)))
        right += rightly_given(pairs) if pairs else []
    share("meetings, words outside overlaps given to the right speaker", right)
    share("  rows flagged, with overlap in 30% of their words or more", flagged[True])
    share("  other rows flagged", flagged[False])


def known_voices(data: Path, work: Path) -> None:
    """Each reader's sample is 10 s of clips that no conversation uses."""
    voices, samples = clips_by_speaker(data, "readers", ["test"]), {}
    for name, paths in voices.items():
        sounds = []
        while sum(map(len, sounds)) < 10 * RATE:
            sounds.append(sound_of(paths.pop()))
        samples[name] = write(
            work / "samples" / f"{name}.flac", None, np.concatenate(sounds)[: 10 * RATE], audio_codec="flac"
        )
    found, strangers = [], []
    for seed in range(15):
        spliced = talk(voices, 2 + seed % 2, seed)
        path = write(work / "talks" / f"known-{seed}.flac", None, spliced.sound, audio_codec="flac")
        for name, sample in samples.items():
            diarization = diarization_of(data, path, voice={name: sample})
            named = [turn.speaker for turn in spliced.turns if diarization.main_speaker(turn.start, turn.end) == name]
            if own := sum(turn.speaker == name for turn in spliced.turns):
                found.append(named.count(name) > own / 2)
            strangers.append(len(named) - named.count(name) > len(named) / 2)
    share("--voice, a present person found", found)
    share("--voice, a name given to a stranger", strangers)


def pictures(spliced: Talk, voices: dict[str, list[Path]], people: Sequence[str], layout: str) -> Iterator[np.ndarray]:
    """A listener is shown saying something else. Off camera, only the first person is ever seen."""
    random = np.random.default_rng(0)
    edges = [round(turn.start * FPS) for turn in spliced.turns] + [round(len(spliced.sound) / RATE * FPS)]
    for turn, count in zip(spliced.turns, np.diff(edges), strict=True):
        shown = {"gallery": people, "cuts": [turn.speaker], "off-camera": people[:1]}[layout]
        views = []
        for person in shown:
            others = [path for path in voices[person] if path != turn.source and len(sound_of(path)) > 4 * RATE]
            source, first = (
                (turn.source, round(turn.offset * FPS)) if person == turn.speaker else (random.choice(others), 0)
            )
            length = (first + count if person == turn.speaker else 4 * FPS) / FPS
            frames = [fitted(image, *HALF) for image in frames_of(source, length, FPS)][first:]
            views.append([(frames + frames[::-1])[index % (2 * len(frames))] for index in range(count)])
        yield from map(np.hstack, zip(*views, strict=True))


def faces(data: Path, work: Path, modes: Sequence[str] = ("test",), pairs: int = 4) -> None:
    voices, right = clips_by_speaker(data, "mosi", modes), defaultdict(list)
    everyone = list(permutations(voices, 2))
    for seed, index in enumerate(np.random.default_rng(0).permutation(len(everyone))[:pairs]):
        people = everyone[index]
        spliced = talk({person: voices[person] for person in people}, 2, seed)
        for layout in LAYOUTS:
            path = work / "talks" / f"{modes[0]}-{layout}-{seed}.mp4"
            if not path.exists():
                write(path, pictures(spliced, voices, people, layout), spliced.sound, fps=FPS)
            for row in pipeline(data).run(path):
                place = people.index(spliced.speaker_at((row.start + row.end) / 2))
                side = row.face_box and (row.face_box.x + row.face_box.width // 2) // HALF[0]
                right[layout].append(side == {"gallery": place, "cuts": 0, "off-camera": (0, None)[place]}[layout])
    for layout, hits in right.items():
        share(f"The right face, {layout}", hits)


if __name__ == "__main__":
    run_parts(__doc__, words, counts, meetings, known_voices, faces)
