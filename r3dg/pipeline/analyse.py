"""The method: one recording, from its sound and pictures to each utterance's features.

Scoring and storing both read from here. Each step is a lazy iterator that works a few windows ahead of the next, so
all threads are busy and memory stays flat.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from r3dg.engine.jobs import Job
from r3dg.engine.stage import StageRunner
from r3dg.extractors.speech.alignment import Alphabet
from r3dg.pipeline.active_speaker import ActiveSpeaker, with_active_speakers
from r3dg.pipeline.assemble import assemble
from r3dg.pipeline.channel import Channel
from r3dg.pipeline.channel_choice import choose_channels
from r3dg.pipeline.cuts import excerpts_for_cuts, place_cuts, segments_of_cuts, with_text
from r3dg.pipeline.diarization import Diarization, KnownPerson, SpeakerNames, Unnamed, diarize, without_diarization
from r3dg.pipeline.faces import MouthWatcher
from r3dg.pipeline.features import Features
from r3dg.pipeline.free_text import only_speech
from r3dg.pipeline.given_text import excerpts_with_text, transcribe_all
from r3dg.pipeline.languages import split_by_language
from r3dg.pipeline.merging import flagging_overlap, merged, numbered
from r3dg.pipeline.networks import can_diarize
from r3dg.pipeline.own_channels import channels_of_speakers, chosen_for_cuts, joined_by_cut
from r3dg.pipeline.recipe import Recipe
from r3dg.pipeline.segment import Segment
from r3dg.pipeline.transcription import Transcriber
from r3dg.pipeline.translation import translated
from r3dg.pipeline.utterances import sentences, wordless_utterances
from r3dg.pipeline.windows import analyse_windows, with_progress
from r3dg.pipeline.words import noting_untranscribed, with_words
from r3dg.runtime.threads import Threads


class Analysis(NamedTuple):
    audio_track: int | None  # the one that was used
    features: Iterator[Features]  # of each utterance; most of the work is done as these are read


def analyse(
    job: Job, runner: StageRunner, recipe: Recipe, known_people: Sequence[KnownPerson], threads: Threads
) -> Analysis:
    alphabet: Alphabet | None = runner.networks["alphabet"]

    # 1. Choose the sound: one mix, or each channel or track that holds its own speaker.
    audio_track, channels = choose_channels(job, runner)
    transcribers = [Transcriber(channel.runner, recipe, job.options) for channel in channels]
    own_channels = channels_of_speakers(job.cuts, channels) if job.cuts and len(channels) > 1 else {}

    # 2. Go through all of the sound once, to learn who speaks when.
    if can_diarize(job, runner.networks):
        diarizations = diarize(job, channels, own_channels, known_people, threads)
    else:
        diarizations = without_diarization(job, len(channels), own_channels)

    # Steps 3 to 6 run once for each channel.
    def segments_of(channel: Channel, transcriber: Transcriber, diarization: Diarization) -> Iterator[Segment]:
        # 3. Divide the sound into windows that begin and end in pauses. A text without times is shared among them.
        heard = transcribe_all(channel, transcriber, threads) if job.passages else {}
        passages = only_speech(job.passages, heard, channel, alphabet) if job.has_free_text else job.passages
        if job.cuts:
            cuts = place_cuts(with_text(job.cuts, passages), channel, channels)
            excerpts = excerpts_for_cuts(cuts, channel)
        elif job.passages:
            excerpts = excerpts_with_text(passages, heard, channel)
        else:
            excerpts = channel.spoken_excerpts()

        # 4. In each window, side by side: Whisper's text, wav2vec2's logits, and the faces.
        windows = analyse_windows(excerpts, channel.runner, transcriber, recipe, threads)

        # 5. Time the words by the logits, and transcribe again wherever speech is left over.
        windows = threads.map(partial(with_words, transcriber=transcriber, alphabet=alphabet, log=runner.log), windows)
        windows = with_progress(windows, job.video, channel.media.duration)

        # 6. Cut the words into utterances: the user's, or at each change of language or speaker, and at sentences.
        if job.cuts:
            return segments_of_cuts(cuts, windows, diarization, transcriber, alphabet, threads)
        if not transcriber.has_whisper and not job.passages:
            return wordless_utterances(windows, diarization)
        split = partial(split_by_language, diarization=diarization, transcriber=transcriber, alphabet=alphabet)
        windows = chain.from_iterable(threads.map(split, windows))
        return sentences(noting_untranscribed(windows, runner.log), diarization, alphabet)

    # 7. Bring the channels together, in order of time. With --translate, translate each utterance.
    segments = merged(list(map(segments_of, channels, transcribers, diarizations)))
    segments = chosen_for_cuts(segments, job.cuts, own_channels, alphabet) if job.cuts else numbered(segments)
    if len(channels) > 1:
        segments = flagging_overlap(segments, channels)
    if job.options.translate:
        segments = threads.map(lambda segment: translated(segment, transcribers[segment.channel_index]), segments)
    if job.cuts:
        segments = joined_by_cut(segments)

    # 8. Find each speaker's face, and give the speakers their names.
    mouths, lip_match = MouthWatcher(channels, recipe.face_rate), runner.networks["lip_match"]
    several_speakers = _speaker_count(job, diarizations) > 1
    with_faces = with_active_speakers(segments, mouths, lip_match, threads, several_speakers=several_speakers)
    named = _with_names(with_faces, job)

    # 9. Give each utterance the features of its own sound and of that face, pooled by time or by word.
    return Analysis(audio_track, threads.map(lambda pair: assemble(*pair, job.video, channels, recipe), named))


def _speaker_count(job: Job, diarizations: Sequence[Diarization]) -> int:
    """As many as were heard, or as the user has named."""
    heard = sum(len(set(diarization.speakers)) for diarization in diarizations)
    named = len(set(job.given_speakers) - {None})
    return max(heard, named)


def _with_names(
    with_faces: Iterable[tuple[Segment, ActiveSpeaker]], job: Job
) -> Iterator[tuple[Segment, ActiveSpeaker]]:
    """Where the sound cannot tell who speaks, each face is a speaker."""
    names = SpeakerNames(taken=job.given_speakers + [name for name, _ in job.options.voice])
    for segment, active_speaker in with_faces:
        speaker = segment.speaker
        if speaker is None and segment.is_spoken and active_speaker.person is not None:
            speaker = Unnamed(segment.channel_index, active_speaker.person)
        yield replace(segment, speaker=names.name_of(speaker)), active_speaker
