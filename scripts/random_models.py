"""Model folders with random weights, for tests and benchmarks that must not download. Their scores mean nothing."""

import json
import string
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from r3dg.extractors.speech.whisper_vocabulary import Vocabulary
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.config import ModelConfig
from r3dg.models.history import TrainingHistory
from r3dg.pipeline.recipe import Recipe
from r3dg.runtime.compute import Compute
from r3dg.training.trainable import Trainable

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
WHISPER_VOCABULARY = Vocabulary(
    start=50258,
    end=50257,
    no_speech=50362,
    no_timestamps=50363,
    languages={"en": 50259, "zh": 50260},
    tasks={"translate": 50358, "transcribe": 50359},
    suppressed=list(range(50258, 51865)),
    mel_bands=80,
    english_only=False,
    translates=True,
    decoder_layers=6,
    head_shape=[8, 64],
    pieces=[],
)


def wav2vec2(folder: Path, *, small: bool = False, **changes: object) -> str:
    torch.manual_seed(0)
    sizes = SMALL | {"conv_dim": [32] * 7, "num_conv_pos_embeddings": 16} if small else {}
    transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes | changes)).save_pretrained(folder)
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
    (folder / "vocab.json").write_text(json.dumps({letter: index for index, letter in enumerate(letters)}))
    return str(folder)


def whisper(folder: Path) -> str:
    """The size of Whisper base."""
    torch.manual_seed(0)
    sizes = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(d_model=512, **halves)).save_pretrained(
        folder
    )
    return str(folder)


def text(folder: Path, *, small: bool = False, words: str = "") -> str:
    """A BERT that knows `words`."""
    torch.manual_seed(0)
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    known = {word: index for index, word in enumerate([*special.values(), *sorted(set(words.split()))])}
    tokenizer = Tokenizer(models.WordPiece(known, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    sizes = SMALL | {"vocab_size": len(known)} if small else {}
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(folder)
    return str(folder)


def checkpoint(path: Path, config: ModelConfig, recipe: Recipe | None = None) -> Checkpoint:
    torch.manual_seed(0)
    learner = Trainable(config, Compute("cpu", "float32"))
    for name, parameter in learner.r3dg.named_parameters():  # a fresh model's score hardly depends on its input
        if parameter.ndim == 2 and "encode" not in name:
            torch.nn.init.xavier_uniform_(parameter)
    history = TrainingHistory(label_range=(-3, 3))
    Checkpoint(path, learner.config, recipe and recipe.stored(), history).write(learner.weights())
    return Checkpoint.open(path)
