"""Training utterances put together from words, a voice and a face that were recorded apart.

No corpus that may be trained on has natural speech in which voice and face count. Composed utterances show a model
parts that agree, disagree or say nothing, so it cannot learn a label from the sentence or the studio.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from r3dg.errors import DataError
from r3dg.models.config import STREAMS, TrainConfig
from r3dg.models.samples import Sample
from r3dg.records import NEUTRAL, polarity_of

ABSENT = {"text": 0.0, "audio": 0.15, "face": 0.5}  # the chance that a part does not get this companion


class Lottery:
    """Draws samples, each as often as its weight."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples, self.edges = samples, np.cumsum([sample.weight for sample in samples])

    def draw(self, random: np.random.Generator) -> Sample:
        return self.samples[int(np.searchsorted(self.edges, random.random() * self.edges[-1], "right"))]


class Composer:
    def __init__(self, samples: Sequence[Sample], settings: TrainConfig) -> None:
        self.settings = settings
        pools: dict[tuple[str, str | None], list[Sample]] = defaultdict(list)  # by modality and mood; None is any
        for sample in samples:
            if sample.part and sample.weight:
                pools[sample.part, None].append(sample)
                pools[sample.part, polarity_of(sample.label)].append(sample)
        self.pools = {key: Lottery(pool) for key, pool in pools.items()}
        self.modalities = [name for name in ABSENT if (name, None) in pools]
        self.limit = max((abs(s.label) for s in samples if isinstance(s.label, float)), default=0.0)
        for name in self.modalities:
            if (name, NEUTRAL) not in self.pools:
                raise DataError(f"Composing needs {name} that says nothing: rows labelled {NEUTRAL}, or 0.")

    def __call__(self, lead: Sample, random: np.random.Generator) -> Sample:
        """An utterance around `lead`, if that is a part. A whole recording without words gets some that suit it."""
        if not lead.part:
            if lead.text or "text" not in self.modalities:
                return lead
            words = self._draw(
                "text", polarity_of(lead.label) if random.random() < self.settings.agree else NEUTRAL, random
            )
            return replace(lead, text=words.text, text_features=words.text_features)
        parts = {lead.part: lead}
        for name in self.modalities:
            if name != lead.part and random.random() >= ABSENT[name]:
                parts[name] = self._companion(name, polarity_of(lead.label), random)
        words, voice, face = (parts.get(name, Sample()) for name in ABSENT)
        utterance = Sample(
            words.text, voice.audio, face.face, words.text_features, speaker=voice.speaker, composed_of=parts
        )
        calm = {name for name in STREAMS if name in parts and polarity_of(parts[name].label) == NEUTRAL}
        trust = {name: 1 - self.settings.doubt if name in STREAMS and calm - {name} else 1.0 for name in parts}
        if isinstance(lead.label, float):
            total = sum(trust[name] * float(part.label or 0) for name, part in parts.items())
            return replace(utterance, label=min(max(total, -self.limit), self.limit))
        shares = combined([_toned_down(part, trust[name]) for name, part in parts.items()])
        return replace(utterance, label=max(shares, key=shares.__getitem__), shares=shares)

    def _companion(self, name: str, lead_mood: str, random: np.random.Generator) -> Sample:
        draw = random.random()
        wanted = lead_mood if draw < self.settings.agree else None if draw > 1 - self.settings.disagree else NEUTRAL
        return self._draw(name, wanted, random)

    def _draw(self, name: str, wanted: str | None, random: np.random.Generator) -> Sample:
        return self.pools.get((name, wanted), self.pools[name, NEUTRAL]).draw(random)


def _toned_down(part: Sample, trust: float) -> dict[str, float]:
    shares = {name: trust * share for name, share in (part.shares or {str(part.label): 1.0}).items()}
    return shares | {NEUTRAL: shares.get(NEUTRAL, 0.0) + 1 - trust}


def combined(parts: Sequence[dict[str, float]]) -> dict[str, float]:
    """An utterance is neutral only as far as all its parts are. The rest goes to what they show."""
    neutral, shown = 1.0, Counter[str]()
    for shares in parts:
        neutral *= shares.get(NEUTRAL, 0.0)
        shown.update({name: share for name, share in shares.items() if name != NEUTRAL and share})
    return {NEUTRAL: neutral} | {name: (1 - neutral) * share / shown.total() for name, share in shown.items()}
