"""`--translate`: an utterance's text becomes Whisper's translation, and its words stay those that were spoken."""

from dataclasses import replace

from r3dg.extractors.speech.text import Request
from r3dg.pipeline.segment import Segment
from r3dg.pipeline.transcription import Transcriber


def translated(segment: Segment, transcriber: Transcriber) -> Segment:
    """Translates the segment's own sound, so that the two texts belong together. What the user typed stays."""
    if not segment.words or segment.has_users_text or segment.language == "en" or "translated" in segment.flags:
        return segment
    request = Request(segment.language, translate=True, vocabulary=transcriber.options.vocabulary)
    excerpts = dict.fromkeys(analysed.excerpt for analysed in segment.windows)
    transcripts = [transcriber.transcribe(one, one.window.part(*segment.extent), request) for one in excerpts]
    text = " ".join(transcript.text for transcript in transcripts if transcript.text)
    if not text:
        return segment
    flags = [flag for transcript in transcripts for flag in transcript.flags] + list(segment.flags)
    return replace(segment, text=text, flags=tuple(dict.fromkeys(flags)))
