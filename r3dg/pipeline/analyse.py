"""One recording, from its file to each utterance's features. Scoring and storing both read from here."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from r3dg.engine.jobs import Job
from r3dg.pipeline.assemble import assemble
from r3dg.pipeline.cuts import GivenCuts, from_the_best_feed, with_text
from r3dg.pipeline.extractors import Extractors
from r3dg.pipeline.features import Features
from r3dg.pipeline.feeds import feeds_of
from r3dg.pipeline.free_text import only_speech
from r3dg.pipeline.speakers import Cast, Names, find_casts
from r3dg.pipeline.stages import Stages
from r3dg.pipeline.talkers import Talker, with_talkers
from r3dg.pipeline.translation import translated
from r3dg.pipeline.turns import turns
from r3dg.pipeline.utterances import Segment, in_order, noting_overlap, numbered, phrases, sentences
from r3dg.pipeline.windows import first_hearing, observe, spoken_windows, windows_with_text, with_progress
from r3dg.pipeline.words import noting_unheard, with_words
from r3dg.runtime.threads import Threads


def analyse(job: Job, stages: Stages, extractors: Extractors, threads: Threads) -> Iterator[Features]:
    """Each step is a stream that works a few windows ahead, so all threads are busy and memory stays flat."""
    alphabet, listening = extractors.alphabet(), job.listening

    # 1. Choose the sound: one mix, or a feed for each channel or track that holds its own speaker.
    feeds = feeds_of(job, stages)

    # 2. Hear all of it once, to learn which voices there are.
    casts = find_casts(job, feeds, threads)

    def segments_of(feed: Stages, cast: Cast) -> Iterator[Segment]:
        # 3. Divide the sound into windows that begin and end in pauses. An untimed text is shared out among them.
        heard = first_hearing(feed, listening, threads) if job.passages else {}
        passages = only_speech(job.passages, heard, feed, alphabet) if job.has_free_text else job.passages
        cuts = GivenCuts(with_text(job.cuts, passages), feed, feeds, listening, alphabet) if job.cuts else None
        if cuts:
            excerpts = cuts.excerpts()
        elif job.passages:
            excerpts = windows_with_text(passages, heard, feed)
        else:
            excerpts = spoken_windows(feed)

        # 4. In each window, side by side: Whisper's text, wav2vec2's letters, and the faces.
        windows = observe(excerpts, feed, listening, threads)

        # 5. Time the words by the letters, and listen again wherever speech is left over.
        windows = threads.map(
            partial(with_words, stages=feed, alphabet=alphabet, vocabulary=listening.vocabulary), windows
        )
        windows = with_progress(windows, job.video, feed.media.duration)

        # 6. Cut the words into utterances: the user's, or at each change of speaker or language, and at sentences.
        if cuts:
            return cuts.segments(windows, cast, threads)
        if feed.recipe.whisper == "none" and not job.passages:
            return phrases(windows, cast)
        by_turn = threads.map(partial(turns, cast=cast, stages=feed, listening=listening, alphabet=alphabet), windows)
        return sentences(noting_unheard(chain.from_iterable(by_turn), feed.notes), cast, alphabet)

    segments = in_order(list(map(segments_of, feeds, casts)))
    segments = from_the_best_feed(segments, alphabet) if job.cuts else numbered(segments)
    segments = noting_overlap(segments, feeds) if len(feeds) > 1 else segments
    if listening.translate:
        segments = threads.map(partial(translated, feeds=feeds, vocabulary=listening.vocabulary), segments)

    # 7. Find each speaker's face, and give the speakers their names.
    several = max(sum(cast.size for cast in casts), len(set(job.given_speakers) - {None})) > 1
    pairs = _named(with_talkers(segments, extractors.lip_match(), threads, several_speakers=several), job)

    # 8. Give each utterance the features of its own sound and of that face, pooled by time or by word.
    return threads.map(lambda pair: assemble(*pair, job.video, feeds), pairs)


def _named(pairs: Iterable[tuple[Segment, Talker]], job: Job) -> Iterator[tuple[Segment, Talker]]:
    """Where the sound cannot tell who speaks, each face is a speaker."""
    names = Names([*job.given_speakers, *(name for name, _ in job.listening.voice)])
    for segment, talker in pairs:
        by_face = None if talker.person is None or not segment.is_spoken else (segment.feed, talker.person)
        yield replace(segment, speaker=names(segment.speaker or by_face)), talker
