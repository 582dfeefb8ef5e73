"""Text to token ids, without importing transformers once the tokenizer is on disk."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

from r3dg.models.samples import Sample
from r3dg.runtime import hub
from r3dg.runtime.batching import pad
from r3dg.runtime.conversions import converted


def _save(reference: str, folder: Path) -> None:
    hub.save_tokenizer(reference, folder / "tokenizer.json")


class Tokens:
    def __init__(self, reference: str, length: int, *, context: bool = False) -> None:
        folder = converted("tokenizer", hub.identity(reference), partial(_save, reference))
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # a spoken "<s>" is text
        self.context = context
        self.room = length - self.tokenizer.num_special_tokens_to_add(context)

    def pieces(self, text: str) -> Encoding:
        # Some corpora are typed in capitals, which a cased encoder would read as shouting.
        return self.tokenizer.encode(text.lower() if text.isupper() else text, add_special_tokens=False)

    def encode(self, sample: Sample) -> Encoding:
        """[CLS] text [SEP], or [CLS] context [SEP] text [SEP] with the oldest context dropped first."""
        text = self.pieces(sample.text)
        text.truncate(self.room)
        if not self.context:
            return self.tokenizer.post_process(text)
        context = self.pieces(sample.context.text if sample.context else "")
        context.truncate(self.room - len(text), direction="left")
        return self.tokenizer.post_process(context, text)

    def __call__(self, samples: Sequence[Sample]) -> list[np.ndarray]:
        """Token ids, attention mask and segment ids, each (B, L)."""
        encodings = [self.encode(sample) for sample in samples]
        return [
            pad([np.array([getattr(encoding, field)]) for encoding in encodings])
            for field in ("ids", "attention_mask", "type_ids")
        ]
