"""Reads JSON transcripts: Whisper's, AssemblyAI's, Deepgram's, Amazon Transcribe's, and any list of timed texts."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from r3dg.errors import DataError
from r3dg.formats.tables import load_json
from r3dg.formats.times import from_milliseconds
from r3dg.formats.transcripts.cleaning import spoken, with_spoken_text
from r3dg.formats.transcripts.script import Script
from r3dg.formats.transcripts.tabular import in_seconds
from r3dg.records import Cut, Passage

Item = dict[str, Any]
UTTERANCE_KEYS = ("segments", "chunks", "transcription", "utterances", "audio_segments")


def read_json(path: Path, duration: Callable[[], float]) -> Script:
    """Returns cuts if the file lists utterances, and passages if it lists only words."""
    try:
        content = load_json(path)
        if isinstance(content, list):
            return _from_utterances(path, content, "", duration)
        content = content.get("results", content)  # Deepgram's and Amazon's
        is_assemblyai = content.get("status") == "completed" and "text" in content and "segments" not in content
        unit = "ms" if is_assemblyai else ""
        for key in UTTERANCE_KEYS:
            if content.get(key):
                return _from_utterances(path, content[key], unit, duration)
        # Unless they are asked for utterances, the services list only words.
        words = _amazon_words(content["items"]) if "items" in content else _words(content, unit)
        return Script(passages=[word for word in words if spoken(word.text)])
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(
            f"{path} is not Whisper's JSON, nor AssemblyAI's, Deepgram's or Amazon's, "
            "nor a list of items with start, end and text."
        ) from error


def _from_utterances(path: Path, items: list[Item], unit: str, duration: Callable[[], float]) -> Script:
    """Returns a cut for each item. `unit` is "ms", or "" if the unit of the times is not known."""
    if len({item.get("video") for item in items}) > 1:
        raise DataError(f"{path} has rows of several recordings. Keep only one's.")
    cuts = [_cut(item) for item in items]
    if cuts and all(cut.end is not None for cut in cuts):
        cuts = in_seconds(cuts, unit, duration)
    return Script(with_spoken_text(cuts))


def _amazon_words(items: list[Item]) -> list[Passage]:
    """Returns Amazon's words, each with the punctuation that follows it as an item of its own."""
    words: list[Passage] = []
    for item in items:
        text = item["alternatives"][0]["content"]
        if item["type"] == "punctuation" and words:
            words[-1] = words[-1]._replace(text=words[-1].text + text)
        elif "start_time" in item:
            words.append(Passage(text, _speaker(item), float(item["start_time"])))
    return words


def _words(content: Item, unit: str) -> list[Passage]:
    """Returns Deepgram's or AssemblyAI's words."""
    if "channels" in content:  # Deepgram's
        content = content["channels"][0]["alternatives"][0]
    words = []
    for item in content["words"]:
        text = item.get("punctuated_word") or item.get("word") or item["text"]
        start = float(item["start"])
        if unit == "ms":
            start = from_milliseconds(start)
        words.append(Passage(text.strip(), _speaker(item), start))
    return words


def _cut(item: Item) -> Cut:
    if "offsets" in item:  # whisper.cpp's
        start, end = from_milliseconds(item["offsets"]["from"]), from_milliseconds(item["offsets"]["to"])
    elif "start_time" in item:
        start, end = item["start_time"], item["end_time"]
    elif "duration" in item and "end" not in item:  # YouTube's
        start, end = item["start"], round(item["start"] + item["duration"], 3)
    elif item.get("timestamp"):
        start, end = item["timestamp"]
    else:
        start, end = item["start"], item["end"]
    start_seconds = float(start)
    end_seconds = None if end is None else float(end)
    latest = start_seconds if end_seconds is None else end_seconds
    if not 0 <= start_seconds <= latest < math.inf:
        raise ValueError
    text = item["text"] if "text" in item else item["transcript"]
    return Cut(start_seconds, end_seconds, text.strip() or None, _speaker(item))


def _speaker(item: Item) -> str | None:
    speaker = item.get("speaker", item.get("speaker_label"))
    return None if speaker is None else str(speaker)
