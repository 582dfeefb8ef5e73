"""Transcripts as JSON: Whisper's, AssemblyAI's, Deepgram's, Amazon Transcribe's, and any list of timed texts."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from r3dg.errors import DataError
from r3dg.formats.tables import read_text
from r3dg.formats.transcripts.data import in_seconds
from r3dg.formats.transcripts.script import Script, spoken, with_spoken_text
from r3dg.records import Cut, Passage

Item = dict[str, Any]
UTTERANCES = ("segments", "chunks", "transcription", "utterances", "audio_segments")  # the keys that may list them


def read_json(path: Path, duration: Callable[[], float]) -> Script:
    text = read_text(path)
    try:
        is_lines = path.suffix.lower() == ".jsonl"
        content = [json.loads(line) for line in text.split("\n") if line.strip()] if is_lines else json.loads(text)
        if isinstance(content, list):
            return _of_utterances(path, content, "", duration)
        content = content.get("results", content)  # Deepgram's and Amazon's
        is_assemblyai = content.get("status") == "completed" and "text" in content and "segments" not in content
        unit = "ms" if is_assemblyai else ""
        if listed := next((content[key] for key in UTTERANCES if content.get(key)), None):
            return _of_utterances(path, listed, unit, duration)
        return _of_words(content, 1000 if unit else 1)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(
            f"{path} is not Whisper's JSON, nor AssemblyAI's, Deepgram's or Amazon's, "
            "nor a list of items with start, end and text."
        ) from error


def _of_utterances(path: Path, items: list[Item], unit: str, duration: Callable[[], float]) -> Script:
    if len({item.get("video") for item in items}) > 1:
        raise DataError(f"{path} has rows of several recordings. Keep only one's.")
    cuts = list(map(_cut, items))
    is_closed = cuts and all(cut.end is not None for cut in cuts)
    return Script(with_spoken_text(in_seconds(cuts, unit, duration) if is_closed else cuts))


def _of_words(content: Item, per_second: int) -> Script:
    """Without being asked for utterances, the services list only words."""
    words: list[Passage] = []
    if "items" in content:
        for item in content["items"]:
            text = item["alternatives"][0]["content"]
            if item["type"] == "punctuation" and words:
                words[-1] = words[-1]._replace(text=words[-1].text + text)
            elif "start_time" in item:
                words.append(Passage(text, _speaker(item), float(item["start_time"])))
    else:
        items = content["channels"][0]["alternatives"][0]["words"] if "channels" in content else content["words"]
        for item in items:
            text = item.get("punctuated_word") or item.get("word") or item["text"]
            words.append(Passage(text.strip(), _speaker(item), float(item["start"]) / per_second))
    return Script(passages=[word for word in words if spoken(word.text)])


def _cut(item: Item) -> Cut:
    if "offsets" in item:  # whisper.cpp
        start, end = item["offsets"]["from"] / 1000, item["offsets"]["to"] / 1000
    elif "start_time" in item:
        start, end = item["start_time"], item["end_time"]
    elif "duration" in item and "end" not in item:  # YouTube's
        start, end = item["start"], round(item["start"] + item["duration"], 3)
    else:
        start, end = item.get("timestamp") or (item["start"], item["end"])
    start, end = float(start), None if end is None else float(end)
    if not 0 <= start <= (start if end is None else end) < math.inf:
        raise ValueError
    text = item["text"] if "text" in item else item["transcript"]
    return Cut(start, end, text.strip() or None, _speaker(item))


def _speaker(item: Item) -> str | None:
    speaker = item.get("speaker", item.get("speaker_label"))
    return None if speaker is None else str(speaker)
