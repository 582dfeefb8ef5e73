"""`--translate`: an utterance's text becomes Whisper's translation, and its words stay those that were spoken."""

from collections.abc import Sequence
from dataclasses import replace

from r3dg.extractors.speech.words import Request
from r3dg.pipeline.stages import Stages
from r3dg.pipeline.utterances import Segment


def translated(segment: Segment, feeds: Sequence[Stages], vocabulary: tuple[str, ...]) -> Segment:
    """Each is translated from its own sound, so that the two texts belong together. What the user typed stays."""
    if not segment.words or segment.has_users_text or segment.language == "en" or "translated" in segment.flags:
        return segment
    request, transcripts = Request(segment.language, translate=True, vocabulary=vocabulary), []
    for excerpt in dict.fromkeys(seen.excerpt for seen in segment.within):
        part = excerpt.window.part(*segment.extent)
        transcripts.append(feeds[segment.feed].transcript(part, excerpt.samples_of(part), request))
    if not (text := " ".join(transcript.text for transcript in transcripts if transcript.text)):
        return segment
    flags = [*(flag for transcript in transcripts for flag in transcript.flags), *segment.flags]
    return replace(segment, text=text, flags=tuple(dict.fromkeys(flags)))
