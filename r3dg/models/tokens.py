"""Turns text into token ids, without importing transformers once the tokenizer is on disk."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

from r3dg.models.samples import Sample
from r3dg.runtime import hub
from r3dg.runtime.batching import pad
from r3dg.runtime.conversions import converted


def _save_tokenizer(reference: str, folder: Path) -> None:
    hub.save_tokenizer(reference, folder / "tokenizer.json")


class Tokens:
    """The tokenizer of the text model `reference`. It cuts each text to `length` tokens, special ones included."""

    def __init__(self, reference: str, length: int, *, context: bool = False) -> None:
        folder = converted("tokenizer", hub.identity(reference), partial(_save_tokenizer, reference))
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # a spoken "<s>" is text
        self.context = context
        self.max_pieces = length - self.tokenizer.num_special_tokens_to_add(context)

    def pieces(self, text: str) -> Encoding:
        """Returns all of a text's word pieces, without special tokens."""
        if text.isupper():  # some corpora are typed in capitals, which a cased encoder would read as shouting
            text = text.lower()
        return self.tokenizer.encode(text, add_special_tokens=False)

    def encode(self, sample: Sample) -> Encoding:
        """Returns [CLS] text [SEP], or [CLS] context [SEP] text [SEP] with the oldest context dropped first."""
        text = self.pieces(sample.text)
        text.truncate(self.max_pieces)
        if not self.context:
            return self.tokenizer.post_process(text)
        context = self.pieces(sample.context.text if sample.context else "")
        context.truncate(self.max_pieces - len(text), direction="left")
        return self.tokenizer.post_process(context, text)

    def __call__(self, samples: Sequence[Sample]) -> list[np.ndarray]:
        """Returns token ids, attention mask and segment ids, each (B, L)."""
        encodings = [self.encode(sample) for sample in samples]
        ids = pad([np.array([encoding.ids]) for encoding in encodings])
        mask = pad([np.array([encoding.attention_mask]) for encoding in encodings])
        segments = pad([np.array([encoding.type_ids]) for encoding in encodings])
        return [ids, mask, segments]
