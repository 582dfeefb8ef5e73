"""Writes SRT and WebVTT. A cue has the text, and below it the scores in brackets, which are dropped on input."""

import html
import re

from r3dg.formats.display import all_readings, join_filled, verdicts
from r3dg.formats.layout import Layout
from r3dg.records import Recording, Utterance
from r3dg.runtime.progress import printable

# SRT has no escapes. This invisible character keeps a player from reading text as a tag or a time.
WORD_JOINER = "\u2060"
SRT_MARKUP = re.compile(r"[<{]|--(?=>)")
SPEAKER_SEPARATOR = " · "  # in SRT, between the scores and the speaker


def render(recording: Recording, layout: Layout, *, vtt: bool) -> str:
    """Returns a recording's subtitles as WebVTT or as SRT."""
    blocks = []
    if vtt:
        blocks.append("WEBVTT\n")
        if layout.made_by:
            blocks.append(f"NOTE {_escaped(layout.made_by)}\n")
    decimal_mark = "." if vtt else ","
    for number, row in enumerate(recording.utterances, 1):
        scores = verdicts(row)
        if readings := all_readings(row, layout.models):
            scores += f" ({readings})"
        timing = f"{_timestamp(row.start, decimal_mark)} --> {_timestamp(row.end, decimal_mark)}"
        cue = _vtt_cue(row, scores) if vtt else _srt_cue(row, scores)
        blocks.append(f"{number}\n{timing}\n{cue}\n")
    return "\n".join(blocks)


def _timestamp(seconds: float, decimal_mark: str) -> str:
    whole_seconds, milliseconds = divmod(round(seconds * 1000), 1000)
    minutes, whole_seconds = divmod(whole_seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{whole_seconds:02}{decimal_mark}{milliseconds:03}"


def _escaped(text: str) -> str:
    return html.escape(printable(text), quote=False)


def _vtt_cue(row: Utterance, scores: str) -> str:
    voice_tag = f"<v {_escaped(row.speaker)}>" if row.speaker else ""
    return voice_tag + join_filled("\n", _escaped(row.text), f"[{_escaped(scores)}]")


def _srt_cue(row: Utterance, scores: str) -> str:
    note = join_filled(SPEAKER_SEPARATOR, scores, printable(row.speaker or ""))
    cue = join_filled("\n", printable(row.text), f"[{note}]")
    return SRT_MARKUP.sub(rf"\g<0>{WORD_JOINER}", cue)
