"""The bundled models on test data, and sarcasm by folds. Run `scripts.train_bundled` first, with the same --work.

usage: python -m benchmarks.models DATA [--only text clips emotion ranking sarcasm precision]
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import r3dg
from benchmarks.common import mosi, run_parts, share, show, word_error_rate
from r3dg.formats.corpora import read_corpus
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.config import STREAMS
from r3dg.models.loop import fit
from r3dg.models.scorer import Scorer
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute
from r3dg.training.evaluation import Evaluation
from r3dg.training.plan import Plan
from r3dg.training.sources import load
from scripts.train_bundled import SENTIMENT_CLIPS, command

SENTIMENT = "non0_acc2", "mae", "corr"
FOLDS = 4
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def text(data: Path, work: Path) -> None:
    for name in ("mosi", "mosei"):
        show(f"{name} test text", r3dg.evaluate(data / "transcripts" / f"{name}.csv"), *SENTIMENT)


def clips(data: Path, work: Path) -> None:
    """The second stage of the sentiment model, trained again for each fold of speakers."""
    dataset, folds = work / "mosi", [work / f"folds.fold{index + 1}.safetensors" for index in range(FOLDS)]
    if not folds[-1].exists():
        options = "--init", work / "sentiment-text.safetensors", "--folds", FOLDS, *SENTIMENT_CLIPS.split()
        command("train", "-q", dataset, "-o", work / "folds.safetensors", *options)
    results = {name: r3dg.evaluate(dataset, folds, control=name) for name in ("none", "text-only", "shuffled")}
    for name, result in results.items():
        show(f"mosi-clips by folds, control {name}", result, *SENTIMENT)

    full, alone = results["none"], results["text-only"]
    gains, shifts = (
        np.abs(alone.predicted - full.true) - np.abs(full.predicted - full.true),
        full.predicted - alone.predicted,
    )
    rows = r3dg.Dataset(dataset).rows
    speakers = np.array(
        [r["video_id"] for f in folds for r in rows if r["video_id"] in Checkpoint.open(f).training["held_out"]]
    )
    groups = [np.flatnonzero(speakers == name) for name in np.unique(speakers)]
    draws = [
        np.concatenate([groups[i] for i in draw])
        for draw in np.random.default_rng(0).integers(len(groups), size=(2000, len(groups)))
    ]
    for name, values in (("MAE gain over text alone", gains), ("shift from text alone", shifts)):
        low, high = np.percentile([values[draw].mean() for draw in draws], [2.5, 97.5])
        print(f"{name}: {values.mean():+.3f} ({low:+.3f} to {high:+.3f}, over speakers), deviation {values.std():.3f}")

    model, tokenizer = (hub.pretrained(kind, SST2) for kind in ("AutoModelForSequenceClassification", "AutoTokenizer"))
    with torch.inference_mode():
        positive = [model(**tokenizer(row["text"], return_tensors="pt")).logits.softmax(1)[0, 1].item() for row in rows]
    show(
        "Whisper and DistilBERT SST-2",
        Evaluation(6 * np.array(positive) - 3, np.array([row["label"] for row in rows])),
        *SENTIMENT,
    )


def acted_hits(data: Path, **options: str) -> list[bool]:
    names = Checkpoint.open("emotion").training["relabel"]
    entries = [entry for entry in read_corpus(data / "ravdess-clips" / "label.csv") if entry.mode == "test"]
    rows = r3dg.run([entry.path for entry in entries], "emotion", segment="whole", **options)
    return [row.label == names.get(entry.label, entry.label) for row, entry in zip(rows, entries, strict=True)]


def emotion(data: Path, work: Path) -> None:
    checkpoint = Checkpoint.open("emotion")
    names, classes = checkpoint.training["relabel"], checkpoint.config.classes
    share("ravdess-clips test, from raw video", acted_hits(data))

    meld = data / "transcripts" / "meld_test_sent_emo.csv"
    neutral = np.random.default_rng(0).permutation(
        [entry.text for entry in read_corpus(meld) if entry.label == "neutral"]
    )
    scorer, samples = Scorer(checkpoint, Compute.choose()), load([work / "ravdess"], relabel=names).split("test")
    swapped = [replace(sample, text=str(words)) for sample, words in zip(samples, neutral, strict=False)]
    for name, changed in {
        "with other neutral sentences": swapped,
        **{f"without {s}": [x.without(s) for x in samples] for s in STREAMS},
    }.items():
        share(f"  {name}", [classes[scorer(sample).logits.argmax()] == sample.label for sample in changed])
    for row in r3dg.run(sorted((data / "media").glob("cremad_*")), "emotion", segment="whole"):
        print(f"{Path(row.video).name}: {row.label} {row.score:.2f}")
    show("MELD test text", r3dg.evaluate(meld, "emotion"), "weighted_f1", "accuracy")


def ranking(data: Path, work: Path) -> None:
    """The emotion model's second stage, with an eighth of MELD, on folds of the 16 actors outside the test split."""
    bundled, compute = Checkpoint.open("emotion"), Compute.choose()
    sources = [work / "ravdess", data / "transcripts" / "meld_train_sent_emo.csv"]
    plan = Plan.make(sources, init=work / "emotion-text.safetensors", relabel=bundled.training["relabel"])
    clips = [e for e in plan.data.examples if e.group.startswith("actor") and e.mode != "test"]
    lines = [e for e in plan.data.examples if not e.group.startswith("actor")][::8]
    settings, examples = plan.settings.updated(bundled.training), replace(plan.data, examples=clips + lines)
    samples = replace(plan, data=examples, settings=settings).with_text_states(compute).data.split("all")
    folds = [(int(e.group[-2:]) - 1) // 2 % FOLDS for e in clips]  # odd actors are men, and even ones women
    for k, diversity in ((8, 0), (8, 0.5), (40, 0.5)):
        config, hits = replace(bundled.config, k_audio=k, k_face=k, diversity=diversity), []
        for fold in range(FOLDS):
            own, others = ([s for s, f in zip(samples, folds, strict=False) if (f == fold) == held] for held in (1, 0))
            trained = fit(others * 3 + samples[len(clips) :], own, config, settings, compute, init=plan.init)
            guesses = trained.model.predict(own).logits.argmax(dim=1)
            hits += [config.classes[guess] == sample.label for guess, sample in zip(guesses, own, strict=True)]
        share(f"k {k}, diversity {diversity}", hits)


def sarcasm(data: Path, work: Path) -> None:
    """A frozen encoder and 5 folds: of whole speakers, and stratified, which lets a model answer by who is talking."""
    compute, table = Compute.choose(), data / "transcripts" / "mustard_sarcasm_data.json"
    for context in (False, True):
        plan = Plan.make([table], task="humour", context=context, tuning="frozen", epochs=15).with_text_states(compute)
        shuffled = [plan.data.examples[i] for i in np.random.default_rng(0).permutation(len(plan.data.examples))]
        dealt = [replace(e, group=str(i % 5)) for i, e in enumerate(sorted(shuffled, key=lambda e: e.sample.label))]
        for name, whole in (("speaker", plan), ("stratified", replace(plan, data=replace(plan.data, examples=dealt)))):
            folds = [whole.fold(index, 5) for index in range(5)]
            logits = torch.cat([fold.fit(compute).model.predict(fold.data.split("test")).logits for fold in folds])
            samples = [sample for fold in folds for sample in fold.data.split("test")]
            result = Evaluation.of(logits.numpy(), samples, plan.config.classes)
            show(f"MUStARD text, {name} folds, context {context}", result, "accuracy")


def precision(data: Path, work: Path) -> None:
    """The default precision against float32, from raw video."""
    table, entries = data / "mosi-clips" / "label.csv", mosi(data)
    datasets = []
    for name in ("auto", "float32"):
        heard = r3dg.Dataset(r3dg.extract(table, work / f"mosi-{name}", transcribe=True, precision=name).folder)
        datasets.append(heard)
        print(f"{name}: WER {word_error_rate([entry.text for entry in entries], heard.column('text')):.1f}")
        show("  sentiment", r3dg.evaluate(heard.folder, split="all", precision=name), *SENTIMENT)
        share("  emotion", acted_hits(data, precision=name))
    for stream in STREAMS:
        cosines = []
        for rows in zip(*(dataset.rows for dataset in datasets), strict=True):
            a, b = (dataset.tensors(row) for dataset, row in zip(datasets, rows, strict=True))
            _, own, other = np.intersect1d(
                *(t[f"{stream}_spans"][t[f"{stream}_mask"], 0] for t in (a, b)), return_indices=True
            )
            pair = (torch.tensor(t[stream][t[f"{stream}_mask"]][steps]).float() for t, steps in ((a, own), (b, other)))
            cosines += torch.cosine_similarity(*pair).tolist()
        print(f"{stream} features: mean cosine {np.mean(cosines):.4f}")


if __name__ == "__main__":
    run_parts(__doc__, text, clips, emotion, ranking, sarcasm, precision)
