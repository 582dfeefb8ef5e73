"""One recording, from its file to each utterance's features. Scoring and storing both read from here."""

from collections.abc import Iterable, Iterator
from functools import partial

from r3dg.pipeline.assemble import assemble
from r3dg.pipeline.extractors import Extractors
from r3dg.pipeline.features import Features
from r3dg.pipeline.jobs import Job
from r3dg.pipeline.stages import Stages
from r3dg.pipeline.utterances import GivenCuts, sentences
from r3dg.pipeline.windows import Observation, observe, spoken_windows, windows_with_text
from r3dg.pipeline.words import noting_unheard, with_words
from r3dg.runtime import progress
from r3dg.runtime.threads import Threads


def analyse(job: Job, stages: Stages, extractors: Extractors, threads: Threads) -> Iterator[Features]:
    """Each step is a stream that works a few windows ahead, so all threads are busy and memory stays flat."""
    alphabet = extractors.alphabet()
    cuts = GivenCuts(job.cuts, stages, alphabet) if job.cuts else None

    # 1. Decode the sound, and divide it into windows that begin and end in pauses.
    if cuts:
        excerpts = cuts.excerpts()
    elif job.text:
        excerpts = windows_with_text(job.text, stages, job.listening, threads)
    else:
        excerpts = spoken_windows(stages)

    # 2. In each window, side by side: Whisper's text, wav2vec2's letters, and the faces.
    observations = observe(excerpts, stages, job.listening, threads)

    # 3. Time the words by the letters, and listen again wherever speech is left over.
    observations = threads.map(partial(with_words, stages=stages, alphabet=alphabet), observations)
    observations = _with_progress(observations, job.video, stages.media.duration)

    # 4. Cut the words into utterances.
    segments = cuts.segments(observations) if cuts else sentences(noting_unheard(observations, stages.notes), alphabet)

    # 5. Give each utterance its own voice and its speaker's face, pooled by time or by word.
    return threads.map(partial(assemble, video=job.video, stages=stages, lip_match=extractors.lip_match()), segments)


def _with_progress(observations: Iterable[Observation], name: str, duration: float) -> Iterator[Observation]:
    reached = 0.0
    with progress.bar(name, duration) as bar:
        for seen in observations:
            yield seen
            bar.advance(seen.window.end - reached)
            reached = seen.window.end
