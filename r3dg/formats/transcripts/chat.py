"""Reads CHAT, the format of TalkBank and CHILDES."""

import re
from pathlib import Path

from r3dg.errors import DataError, first_line
from r3dg.formats.tables import read_text
from r3dg.formats.times import from_milliseconds
from r3dg.formats.transcripts.cleaning import spoken
from r3dg.formats.transcripts.script import Script
from r3dg.records import Cut, Passage

NOT_WORDS = re.compile(r"&=\S+|\b(?:xxx|yyy|www)\b|\+\S*(?=[.?!])")  # events, unclear speech, and marks of an ending


def read_chat(path: Path) -> Script:
    """Returns a cut for each utterance if all have times. Otherwise the words are aligned and cut as usual."""
    import pylangacq

    try:
        utterances = pylangacq.CHAT.from_strs([read_text(path)], strict=False).utterances()
    except ValueError as error:
        raise DataError(f"Cannot read {path} as CHAT: {first_line(error)}. Check it with CLAN.") from error
    cuts, passages = [], []
    for utterance in utterances:
        text = spoken(NOT_WORDS.sub("", utterance.audible or ""))
        if not text:
            continue
        passages.append(Passage(text, utterance.participant))
        if utterance.time_marks:
            start_ms, end_ms = utterance.time_marks
            cuts.append(Cut(from_milliseconds(start_ms), from_milliseconds(end_ms), text, utterance.participant))
    if len(cuts) == len(passages):
        return Script(cuts)
    return Script(passages=passages)
