"""Divides a recording into utterances with timed words: at sentences and pauses, or where the user says."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from r3dg.errors import MediaError
from r3dg.extractors.speech.alignment import align, estimate, missed
from r3dg.extractors.speech.sentences import cut_utterances, ends_sentence
from r3dg.extractors.speech.words import anchor, join_words, split_words
from r3dg.extractors.timing import STEP_RATE, Window
from r3dg.pipeline.jobs import Job
from r3dg.pipeline.stages import Stages
from r3dg.pipeline.windows import Scene, scenes
from r3dg.records import Cut, Word, confidence

MAX_CUT_MINUTES = 20
TRUSTED_CONFIDENCE = 0.5
DIRECT_SECONDS = 60  # a given text over more sound than this is anchored to windows first: alignment is quadratic


@dataclass(frozen=True)
class Segment:
    index: int
    start: float
    end: float
    text: str
    language: str | None
    words: Sequence[Word]
    flags: tuple[str, ...]
    scenes: Sequence[Scene]  # that its features come from


def segments(stages: Stages, job: Job) -> Iterator[Segment]:
    """In order of time. With given cuts, `index` is the position among them."""
    return _sentences(stages, job.text) if job.cuts is None else _given(stages, job.cuts)


def _timed(
    text: str, within: Sequence[Scene], start: float = 0, end: float = np.inf, *, spoken: bool = True
) -> list[Word]:
    """The words of a text that is said between `start` and `end`. A translation is not `spoken`."""
    times = np.concatenate([scene.window.step_times for scene in within])
    first = min(int(np.searchsorted(times, start)), len(times) - 1)
    steps = slice(first, max(first + 1, int(np.searchsorted(times, end - 1 / STEP_RATE, "right"))))
    alphabet = within[0].stages.tools.alphabet()
    if not (spoken and alphabet and text):
        return estimate(split_words(text), times[steps])
    letters = np.concatenate([scene.sound()["letters"] for scene in within])
    return align(split_words(text), times[steps], letters[steps], alphabet)


def _heard(scene: Scene) -> list[Word]:
    """Whisper's words. It sometimes skips a phrase, so one that the aligner hears is transcribed by itself."""
    transcript, alphabet = scene.transcript(), scene.stages.tools.alphabet()
    words = _timed(transcript.text, [scene], spoken="translated" not in transcript.flags)
    if not alphabet or (confidence(words) or 0) < TRUSTED_CONFIDENCE:
        return words
    for start, end in missed(words, scene.window.step_times, scene.sound()["letters"], alphabet):
        found = _timed(scene.phrase(start, end), [scene], start, end)
        if (confidence(found) or 0) >= TRUSTED_CONFIDENCE:
            words += found
    return sorted(words, key=lambda word: word.start)


def _overlaps(window: Window, start: float, end: float) -> bool:
    return window.start < max(end, start + 1e-6) and start < window.end


def _segment(
    index: int, start: float, end: float, words: Sequence[Word], within: Sequence[Scene], given: str | None
) -> Segment:
    transcripts = [scene.transcript(words=given is None) for scene in within]
    seconds = Counter[str]()
    for scene, transcript in zip(within, transcripts, strict=True):
        seconds[transcript.language] += round(100 * scene.window.voiced_seconds)
    flags = tuple(dict.fromkeys(flag for transcript in transcripts for flag in transcript.flags))
    text = given or join_words([word.word for word in words])
    return Segment(index, start, end, text, seconds.most_common(1)[0][0] if words else None, words, flags, within)


def _sentences(stages: Stages, text: str | None) -> Iterator[Segment]:
    shares = None
    if text is not None:
        first_pass = scenes(stages, lambda scene: scene.heard[True].start())
        heard = {scene.window: scene.transcript().text for scene in first_pass if scene.window.voiced_seconds}
        shares = dict(zip(heard, anchor(text, list(heard.values())), strict=False))

    def runs() -> Iterator[tuple[list[Word], list[Scene]]]:
        """A sentence that is unfinished at a window's edge waits for the next window."""
        held: list[Scene] = []
        waiting: list[Word] = []
        for scene in scenes(stages, lambda scene: scene.start(words=True)):
            spoken = scene.window.voiced_seconds > 0
            if waiting and not (spoken and scene.transcript().language == held[-1].transcript().language):
                yield waiting, held
                waiting = []
            if spoken:
                held = [earlier for earlier in held if waiting and earlier.window.end > waiting[0].start] + [scene]
                found = cut_utterances(
                    waiting + (_heard(scene) if shares is None else _timed(shares[scene.window], [scene]))
                )
                waiting = found.pop() if found and not ends_sentence(found[-1][-1].word) else []
                yield from ((words, held) for words in found)
        if waiting:
            yield waiting, held

    for index, (words, held) in enumerate(runs()):
        start, end = words[0].start, words[-1].end
        within = [scene for scene in held if _overlaps(scene.window, start, end)] or held[-1:]
        yield _segment(index, start, end, words, within, None)


def _given(stages: Stages, cuts: Sequence[Cut]) -> Iterator[Segment]:
    duration = stages.media.duration
    starts = np.array([cut.start for cut in cuts])
    ends = np.array([max(cut.start, duration) if cut.end is None else cut.end for cut in cuts])
    if (longest := (ends.clip(max=duration) - starts).max()) > MAX_CUT_MINUTES * 60:
        raise MediaError(
            f"{stages.media.path} would be one utterance of {longest / 60:.0f} minutes; "
            f"the limit is {MAX_CUT_MINUTES}. Use --segment auto, or shorter cuts."
        )
    needs_words = np.array([cut.text is None for cut in cuts]) | (ends - starts > DIRECT_SECONDS)

    def prepare(scene: Scene) -> None:
        touching = (starts < scene.window.end) & (scene.window.start <= ends)
        if touching.any():
            scene.start(words=bool(needs_words[touching].any()))

    waiting, held = deque(np.argsort(starts, kind="stable").tolist()), list[Scene]()

    def ready(until: float) -> Iterator[Segment]:
        while waiting and ends[waiting[0]] <= until:
            index = waiting.popleft()
            yield _cut(index, cuts[index], round(float(ends[index]), 3), held)

    for scene in scenes(stages, prepare):
        held[:] = [earlier for earlier in (*held, scene) if waiting and earlier.window.end > starts[waiting[0]]]
        yield from ready(scene.window.end - 1e-3)
    yield from ready(np.inf)


def _cut(index: int, cut: Cut, end: float, held: Sequence[Scene]) -> Segment:
    touched = [scene for scene in held if _overlaps(scene.window, cut.start, end)]
    if not touched:
        return Segment(index, cut.start, end, cut.text or "", None, [], ("outside_recording",), [])
    spoken = [scene for scene in touched if scene.window.voiced_seconds]
    within = spoken or touched
    if cut.text is None:
        words = [word for scene in spoken for word in _heard(scene) if cut.start <= (word.start + word.end) / 2 < end]
    elif end - cut.start <= DIRECT_SECONDS:
        words = _timed(cut.text, within, cut.start, end)
    else:
        heard = [join_words([w.word for w in _heard(scene) if cut.start <= w.start < end]) for scene in within]
        shares = zip(anchor(cut.text, heard), within, strict=True)
        words = [word for share, scene in shares for word in _timed(share, [scene], cut.start, end)]
    return _segment(index, cut.start, end, words, within, cut.text)
