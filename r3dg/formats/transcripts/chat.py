"""CHAT, the format of TalkBank and CHILDES."""

import re
from pathlib import Path

from r3dg.errors import DataError, first_line
from r3dg.formats.tables import read_text
from r3dg.formats.transcripts.script import Script, spoken
from r3dg.records import Cut, Passage

NOT_WORDS = re.compile(r"&=\S+|\b(?:xxx|yyy|www)\b|\+\S*(?=[.?!])")  # events, unclear speech, and marks of an ending


def read_chat(path: Path) -> Script:
    """An utterance is a row if all have their times. Otherwise the words are aligned and cut as usual."""
    import pylangacq

    try:
        utterances = pylangacq.CHAT.from_strs([read_text(path)], strict=False).utterances()
    except ValueError as error:
        raise DataError(f"Cannot read {path} as CHAT: {first_line(error)}. Check it with CLAN.") from error
    said = [(one, text) for one in utterances if (text := spoken(NOT_WORDS.sub("", one.audible or "")))]
    cuts = [
        Cut(marks[0] / 1000, marks[1] / 1000, text, one.participant) for one, text in said if (marks := one.time_marks)
    ]
    if len(cuts) == len(said):
        return Script(cuts)
    return Script(passages=[Passage(text, one.participant) for one, text in said])
