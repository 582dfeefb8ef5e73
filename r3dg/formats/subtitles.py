"""Writes SRT and WebVTT. A cue has the text, and below it the scores in brackets, which are dropped on input."""

import html
import re

from r3dg.formats.display import all_readings, verdicts
from r3dg.formats.layout import Layout
from r3dg.records import Recording, Utterance
from r3dg.runtime.progress import printable

JOINER = "\u2060"  # invisible; SRT has no escapes, so it keeps a player from reading text as a tag or a time
SAID_BY = " · "  # in SRT, between the scores and the speaker


def render(recording: Recording, layout: Layout, *, vtt: bool) -> str:
    def stamp(seconds: float) -> str:
        whole, thousandths = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{'.' if vtt else ','}{thousandths:03}"

    blocks = ["WEBVTT\n"] if vtt else []
    if vtt and layout.made_by:
        blocks.append(f"NOTE {_escaped(layout.made_by)}\n")
    for number, row in enumerate(recording.utterances, 1):
        parts = all_readings(row, layout.models)
        scores = f"{verdicts(row)} ({parts})" if parts else verdicts(row)
        cue = _vtt_cue(row, scores) if vtt else _srt_cue(row, scores)
        blocks.append(f"{number}\n{stamp(row.start)} --> {stamp(row.end)}\n{cue}\n")
    return "\n".join(blocks)


def _escaped(text: str) -> str:
    return html.escape(printable(text), quote=False)


def _vtt_cue(row: Utterance, scores: str) -> str:
    voice = f"<v {_escaped(row.speaker)}>" if row.speaker else ""
    return voice + "\n".join(filter(None, [_escaped(row.text), f"[{_escaped(scores)}]"]))


def _srt_cue(row: Utterance, scores: str) -> str:
    note = SAID_BY.join(filter(None, [scores, printable(row.speaker or "")]))
    return re.sub(r"[<{]|--(?=>)", rf"\g<0>{JOINER}", "\n".join(filter(None, [printable(row.text), f"[{note}]"])))
