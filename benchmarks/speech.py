"""Word errors, quiet speakers, wrong transcripts, word times, names, language detection and invented text.

usage: python -m benchmarks.speech DATA
"""

import csv
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from random import Random

import numpy as np

import r3dg
from benchmarks.common import join, mosi, run_parts, share, sound_of, word_error_rate
from r3dg.extractors.speech.text import plain
from r3dg.formats.corpora import Entry, read_corpus
from r3dg.formats.tables import write_rows
from scripts.corpora import clips
from scripts.synthetic import MAN, RATE, WOMAN, music, silence, speak, write

TALKS, TURNS = 6, 10
SPOKEN = {"emodb": "de", "emovo": "it", "nemo": "pl", "urdu": "ur", "learners": "en", "cremad": "en"}  # by corpus
NAMES = (
    *(
        "Okonkwo",
        "Zentrava",
        "Kowalczyk",
        "Thandiwe",
        "Lumivex",
        "Oyelaran",
        "Szabolcs",
        "Marisela",
        "Tiernan",
        "Quillon",
    ),
    *(
        "Venkatesh",
        "Brannagh",
        "Nakagawa",
        "Elowen",
        "Dravenko",
        "Halvorsen",
        "Ifeoma",
        "Tesmora",
        "Castellane",
        "Yevgenia",
    ),
)


def rows(inputs: object, folder: Path, **options: object) -> list[dict]:
    return r3dg.Dataset(r3dg.extract(inputs, folder, overwrite=True, **options).folder).rows


def word_errors(data: Path, work: Path) -> None:
    entries = mosi(data)
    alone = rows(data / "mosi-clips" / "label.csv", work / "mosi", transcribe=True)
    videos = [list(group) for _, group in groupby(entries, lambda entry: entry.video_id)]
    files = [join([entry.path for entry in video], work / "joined" / f"{video[0].video_id}.m4a") for video in videos]
    joined = rows(files, work / "mosi-joined")
    said = [" ".join(entry.text for entry in video) for video in videos]
    by_clip = [" ".join(row["text"] for row in alone if row["video_id"] == video[0].video_id) for video in videos]
    by_video = [" ".join(row["text"] for row in joined if row["path"] == str(file)) for file in files]
    print(f"WER: {word_error_rate(said, by_clip):.1f} clip by clip, {word_error_rate(said, by_video):.1f} joined")


def timit(data: Path) -> dict[str, list[dict[str, str]]]:
    with (data / "timit" / "words.csv").open() as file:
        return {name: list(words) for name, words in groupby(csv.DictReader(file), lambda row: row["file"])}


def dialogue(entries: Sequence[Entry], random: np.random.Generator, quieter_db: int) -> np.ndarray:
    """Turns of up to 5 s, each ending in its reader's longest pause. Every second one is quieter. The room hisses."""
    parts = []
    for number, entry in enumerate(entries):
        sound = sound_of(entry.path)
        levels = np.convolve(np.abs(sound[: 5 * RATE]), np.ones(RATE // 10), "same")
        turn = sound[: RATE + int(levels[RATE:].argmin())]
        turn = turn * 0.05 / turn.std() * 10 ** (-quieter_db * (number % 2) / 20)
        parts += [turn, silence(random.uniform(0.1, 0.8))]
    sound = np.concatenate(parts)
    return sound + random.normal(0, 3e-5, len(sound))


def quiet_speakers(data: Path, work: Path, modes: Sequence[str] = ("test", "valid")) -> None:
    """The share of the words heard at equal levels that are heard again, in the same order."""
    entries = [entry for entry in read_corpus(data / "voices" / "readers" / "labels.csv") if entry.mode in modes]
    entries = [entries[index] for index in np.random.default_rng(0).permutation(len(entries))[: TALKS * TURNS]]
    heard = {}
    for quieter_db in (0, 10, 20, 30):
        files = []
        for talk in range(TALKS):
            sound = dialogue(entries[talk::TALKS], np.random.default_rng(talk), quieter_db)
            files.append(write(work / "quiet" / f"{quieter_db}-{talk}.flac", None, sound, audio_codec="flac"))
        recordings = r3dg.run(files).recordings
        heard[quieter_db] = [[plain(w.word) for row in one.utterances for w in row.words] for one in recordings]
        same = sum(
            block.size
            for equal, quieter in zip(heard[0], heard[quieter_db], strict=True)
            for block in SequenceMatcher(None, equal, quieter, autojunk=False).get_matching_blocks()
        )
        total, found = sum(map(len, heard[0])), sum(map(len, heard[quieter_db]))
        print(
            f"{quieter_db} dB quieter: {found / total:.1%} of {total} words, {same / total:.1%} the same",
            flush=True,
        )


def wrong_text(data: Path, work: Path) -> None:
    corpora = {
        "mosi-clips": [(entry.path, entry.text) for entry in mosi(data)],
        "timit": [(data / "timit" / f"{n}.flac", " ".join(w["word"] for w in ws)) for n, ws in timit(data).items()],
    }
    for name, own in corpora.items():
        random, texts = np.random.default_rng(0), [text for _, text in own]
        others = [(path, random.choice([other for other in texts if other != text])) for path, text in own]
        for kind, lines in (("own", own), ("another clip's", others)):
            with (table := work / "texts.csv").open("w", newline="") as file:
                write_rows(file, [("path", "text"), *((path.resolve(), text) for path, text in lines)])
            flags = [row["flags"] for row in rows(table, work / "texts")]
            share(f"{name} with {kind} text, flagged", ["low_alignment" in raised for raised in flags])


def word_times(data: Path, work: Path) -> None:
    sentences = timit(data)
    with (table := work / "timit.csv").open("w", newline="") as file:
        lines = [
            ((data / "timit" / f"{name}.flac").resolve(), " ".join(w["word"] for w in words))
            for name, words in sentences.items()
        ]
        write_rows(file, [("path", "text"), *lines])
    errors = [
        word[edge] - float(truth[f"{edge}_s"])
        for row, words in zip(rows(table, work / "timit"), sentences.values(), strict=True)
        for word, truth in zip(row["words"], words, strict=True)
        for edge in ("start", "end")
    ]
    share("TIMIT word boundaries within 50 ms", np.abs(errors) <= 0.05)


def vocabulary(data: Path, work: Path) -> None:
    """Rare names in synthetic speech; and the same list on real speech that has none of them."""
    frames = "Yesterday I spoke with {} about the plan.", "The report from {} arrived this morning."
    sounds = [
        (speak(frames[n % 2].format(name), voice), RATE) for voice in (WOMAN, MAN) for n, name in enumerate(NAMES)
    ]
    said = [entry.text for entry in mosi(data)]
    with r3dg.Pipeline() as pipeline:
        for terms in ((), NAMES):
            texts = [row.text for row in pipeline.run(sounds, segment="whole", vocabulary=terms)]
            missed = sum(plain(name) not in plain(text) for name, text in zip(NAMES * 2, texts, strict=True))
            heard = [row.text for row in pipeline.run([e.path for e in mosi(data)], segment="whole", vocabulary=terms)]
            planted = sum(name in text for name in NAMES for text in heard)
            print(
                f"{len(terms)} terms: {missed} of {len(texts)} names missed; "
                f"mosi-clips WER {word_error_rate(said, heard):.2f}, {planted} names",
                flush=True,
            )


def _paths(clip_rows: Iterable[dict[str, str]]) -> list[Path]:
    return [Path(row["path"]) for row in clip_rows]


def languages(data: Path, work: Path) -> None:
    """Clips of a few seconds: each by itself, and up to six of one speaker joined."""
    inputs = {(corpus, "alone"): Random(1).sample(_paths(clips(data, corpus)), 40) for corpus in SPOKEN}
    for corpus, most_speakers in (("learners", None), ("emovo", 6), ("urdu", 6)):
        by_speaker = groupby(sorted(clips(data, corpus), key=itemgetter("speaker")), itemgetter("speaker"))
        inputs[corpus, "joined"] = [
            join(_paths(own)[:6], work / "voices" / f"{name}.m4a") for name, own in islice(by_speaker, most_speakers)
        ]
    with r3dg.Pipeline("arousal", speakers=1) as pipeline:
        for (corpus, kind), files in inputs.items():
            found = [row for row in pipeline.run(files) if row.language]
            share(f"{corpus}, {kind}, rows in the right language", [row.language == SPOKEN[corpus] for row in found])
            english = [row for row in found if row.language == "en"]
            flagged = sum(bool({"language_uncertain", "low_alignment"} & set(row.flags)) for row in english)
            print(f"  {len(english)} are called English, of which {flagged} are flagged", flush=True)


def mixed_languages(data: Path, work: Path) -> None:
    """Recordings of one window, in which four people speak in turn, each in another language."""
    random, sounds, truths = Random(1), [], []
    for _ in range(20):
        corpora = random.sample(["emodb", "emovo", "nemo", "cremad"], 4)
        turns = [sound_of(Path(random.choice(clips(data, corpus))["path"])) for corpus in corpora]
        turns = [np.concatenate([0.05 * turn / turn.std(), silence(0.3)]) for turn in turns]
        edges = np.cumsum([0, *map(len, turns)]) / RATE
        sounds.append((np.concatenate(turns), RATE))
        truths.append(zip(edges, edges[1:], map(SPOKEN.get, corpora), strict=False))
    found = []
    for recording, own_truths in zip(r3dg.run(sounds, "arousal").recordings, truths, strict=True):
        for start, end, language in own_truths:
            within = [row for row in recording.utterances if start <= (row.start + row.end) / 2 < end]
            found.append({row.language for row in within} == {language})
    share("turns that come out in their own language", found)


def invented(data: Path, work: Path) -> None:
    hiss = np.random.default_rng(0).normal(0, 0.05, 100 * RATE)
    rumble = np.convolve(hiss, np.ones(40) / 10, "same")
    sound = np.concatenate([silence(200), hiss, rumble, music(200)])
    files = [write(work / "no-speech.m4a", None, sound), data / "media" / "tears_of_steel_70s.webm"]
    found = [row["text"] for row in rows(files, work / "no-speech")]
    print(
        f"10 minutes of silence, noise and synthetic music, and 70 s of a film's music: {len(found)} utterances {found}"
    )


if __name__ == "__main__":
    run_parts(
        __doc__, word_errors, quiet_speakers, wrong_text, word_times, vocabulary, languages, mixed_languages, invented
    )
