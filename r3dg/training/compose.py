"""Training utterances that are put together from text, audio and a face that were recorded apart.

No corpus that may be trained on has natural speech in which audio and face count. Composed utterances show a model
parts that agree, disagree or are neutral, so it cannot learn a label from the sentence or the studio.

A part is a sample with one modality, which `Sample.part` names. Each part in turn is the lead of an utterance, whose
other modalities are drawn at random. A part's polarity is its class, or for a score positive, neutral or negative.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from r3dg.errors import DataError
from r3dg.models.config import MODALITIES, STREAMS, TrainConfig
from r3dg.models.samples import Sample
from r3dg.records import NEUTRAL, polarity_of
from r3dg.training.sampling import WeightedSampler

OMISSION_CHANCE = {"text": 0.0, "audio": 0.15, "face": 0.5}  # that no part of this modality is added to a lead
ANY_POLARITY = None


class Composer:
    """Composes utterances from the parts among `samples`."""

    def __init__(self, samples: Sequence[Sample], settings: TrainConfig) -> None:
        self.settings = settings
        pools: dict[tuple[str, str | None], list[Sample]] = defaultdict(list)  # by modality and polarity
        for sample in samples:
            if sample.part and sample.weight:
                pools[sample.part, ANY_POLARITY].append(sample)
                pools[sample.part, polarity_of(sample.label)].append(sample)
        self.samplers = {key: WeightedSampler(pool) for key, pool in pools.items()}
        self.modalities = [name for name in MODALITIES if (name, ANY_POLARITY) in self.samplers]
        scores = [sample.label for sample in samples if isinstance(sample.label, float)]
        self.largest_score = max(map(abs, scores), default=0.0)
        for name in self.modalities:
            if (name, NEUTRAL) not in self.samplers:
                raise DataError(f"Composing needs {name} that says nothing: rows labelled {NEUTRAL}, or 0.")

    def __call__(self, lead: Sample, random: np.random.Generator) -> Sample:
        """Returns an utterance composed around `lead`, if that is a part. A whole recording gets only missing text."""
        if not lead.part:
            return self._with_text(lead, random)

        parts = {lead.part: lead}
        for name in self.modalities:
            if name != lead.part and random.random() >= OMISSION_CHANCE[name]:
                parts[name] = self._draw(name, self._choose_polarity(lead, random), random)
        text, audio, face = (parts.get(name, Sample()) for name in MODALITIES)
        utterance = Sample(
            text=text.text,
            audio=audio.audio,
            face=face.face,
            text_features=text.text_features,
            speaker=audio.speaker,
            composed_of=parts,
        )

        weights = self._label_weights(parts)
        if isinstance(lead.label, float):
            score = sum(weights[name] * float(part.label or 0) for name, part in parts.items())
            return replace(utterance, label=min(max(score, -self.largest_score), self.largest_score))
        shares = combine_shares([_weakened_shares(part, weights[name]) for name, part in parts.items()])
        return replace(utterance, label=max(shares, key=lambda name: shares[name]), shares=shares)

    def _with_text(self, recording: Sample, random: np.random.Generator) -> Sample:
        """Gives a whole recording that has no text a neutral one, or one that agrees with its label."""
        if recording.text or "text" not in self.modalities:
            return recording
        agrees = random.random() < self.settings.agree
        text = self._draw("text", polarity_of(recording.label) if agrees else NEUTRAL, random)
        return replace(recording, text=text.text, text_features=text.text_features)

    def _choose_polarity(self, lead: Sample, random: np.random.Generator) -> str | None:
        """Chooses the polarity of a part that joins `lead`, with the chances of --agree and --disagree."""
        draw = random.random()
        if draw < self.settings.agree:
            return polarity_of(lead.label)
        if draw > 1 - self.settings.disagree:
            return ANY_POLARITY
        return NEUTRAL

    def _draw(self, modality: str, polarity: str | None, random: np.random.Generator) -> Sample:
        """Draws a part of this modality and polarity, or a neutral one if there is none."""
        sampler = self.samplers.get((modality, polarity), self.samplers[modality, NEUTRAL])
        return sampler.draw(random)

    def _label_weights(self, parts: Mapping[str, Sample]) -> dict[str, float]:
        """Returns how much each part's label counts. Under --doubt, a stream counts less if the other is neutral."""
        weights = dict.fromkeys(parts, 1.0)
        if all(name in parts for name in STREAMS):
            for name, other in (("audio", "face"), ("face", "audio")):
                if polarity_of(parts[other].label) == NEUTRAL:
                    weights[name] = 1 - self.settings.doubt
        return weights


def compose_validation(valid: Sequence[Sample], train: Sequence[Sample], settings: TrainConfig) -> list[Sample]:
    """Composes the validation split, in the same way for every epoch and seed.

    The training split supplies parts only for a modality of which the validation split has no neutral ones.
    """
    covered = {sample.part for sample in valid if polarity_of(sample.label) == NEUTRAL}
    borrowed = [sample for sample in train if sample.part not in covered]
    composer = Composer([*valid, *borrowed], settings)
    random = np.random.default_rng(0)
    return [composer(sample, random) for sample in valid]


def _weakened_shares(part: Sample, weight: float) -> dict[str, float]:
    """Returns a part's share of each class, times `weight`. What that takes away goes to neutral."""
    shares = {name: weight * share for name, share in part.class_shares.items()}
    shares[NEUTRAL] = shares.get(NEUTRAL, 0.0) + 1 - weight
    return shares


def combine_shares(parts: Sequence[dict[str, float]]) -> dict[str, float]:
    """Returns an utterance's share of each class, from those of its parts.

    It is neutral only as far as all its parts are. The rest is divided among the other classes that they show.
    """
    neutral = 1.0
    expressed: Counter[str] = Counter()
    for shares in parts:
        neutral *= shares.get(NEUTRAL, 0.0)
        expressed.update({name: share for name, share in shares.items() if name != NEUTRAL and share})
    total = expressed.total()
    return {NEUTRAL: neutral} | {name: (1 - neutral) * share / total for name, share in expressed.items()}
