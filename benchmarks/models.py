"""The bundled models from raw files, on speakers and corpora that they did not train on; and sarcasm by folds.

usage: python -m benchmarks.models DATA [--only natural learners acted conditions sarcasm precision half]
"""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import r3dg
from benchmarks.common import clips_of, frames_of, mosi, run_parts, share, show, sound_of, verdicts, word_error_rate
from benchmarks.readings import OLDEST_CHILD, PLAIN_WORDS, rows_of, samples_of
from r3dg.extractors import degrade
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.config import STREAMS
from r3dg.models.samples import Sample
from r3dg.records import NEUTRAL_BAND
from r3dg.runtime import gpu
from r3dg.runtime.compute import Compute
from r3dg.training.evaluation import Evaluation, predict
from r3dg.training.plan import Plan
from r3dg.training.sources import Example, load
from r3dg.training.targets import Labels
from scripts.corpora import clips, extracted
from scripts.synthetic import RATE, silence, write

EXAMPLE = Path(__file__).parents[1] / "examples" / "clip.mp4"
SENTIMENT = "non0_acc2", "mae", "corr"
UNPLEASANT = ["anger", "disgust", "fear", "sad"]
ENGLISH, FOREIGN = ("cremad", "tess"), ("emovo", "urdu")
CONDITIONS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "telephone band": lambda sound, _: degrade.telephone(sound),
    "noise at 20 dB": lambda sound, random: degrade.noisy(sound, random, snr_db=20),
    "reverb": lambda sound, random: degrade.reverberant(sound, random, 0.5, direct_db=3),
    "12 kbit/s Opus": lambda sound, _: degrade.through_opus(sound, 12_000),
}
FPS, JOINED = 10, 12


def heard_in(data: Path, work: Path, corpus: str, *options: str) -> Path:
    """The corpus's test clips, or all that it has for judging, in Whisper's words. MOSI's come whole."""
    rows = clips(data, corpus)
    rows = [row for row in rows if row["mode"] == "test" and corpus != "mosi"] or rows
    options += ("--whisper", "none", "--aligner", "none") if corpus in FOREIGN else ()
    return extracted(rows, work / f"{corpus}-heard", "--transcribe", *options)


def examples_of(dataset: Path, words: str = "") -> list[Example]:
    examples = load([dataset], Labels(Checkpoint.open("emotion").history.relabel)).examples
    return [replace(example, sample=replace(example.sample, text=words or example.sample.text)) for example in examples]


def logits(model: str, samples: list[Sample]) -> np.ndarray:
    checkpoint = Checkpoint.open(model)
    label = next(iter(checkpoint.config.classes), 0.0)
    return predict(checkpoint, [replace(sample, label=label) for sample in samples], Compute.choose())


def emotions(examples: list[Example], *left_out: str) -> Evaluation:
    values = logits("emotion", [example.sample.without(*left_out) for example in examples])
    return Evaluation.of(values, examples, Checkpoint.open("emotion").config.classes)


def reviews(data: Path, work: Path) -> list[Example]:
    """Those of the five speakers whose voices and faces no model trained on."""
    examples = examples_of(heard_in(data, work, "mosi"))
    unseen = [example for example in examples if example.mode != "train"]
    for name, some in (("unseen speakers", unseen), ("all", examples)):
        fused, words = (
            Evaluation.of(logits("sentiment", [example.sample.without(*left_out) for example in some]), some, ())
            for left_out in ((), STREAMS)
        )
        show(f"mosi-clips, {name}", fused, *SENTIMENT)
        show("  from the words alone", words, *SENTIMENT)
        harm, speakers = abs(fused.predicted - fused.true) - abs(words.predicted - words.true), np.array(fused.groups)
        worst = max(harm[speakers == speaker].mean() for speaker in set(fused.groups))
        print(f"  voice and face add {harm.mean():+.3f} to the MAE, and {worst:+.3f} for the worst speaker")
    return unseen


def learners(data: Path, work: Path) -> None:
    """Unseen learners of English, by age. Their voices all get the same plain words."""
    rows = [row for mode in ("valid", "test") for row in rows_of(data, "learners", mode)]
    voices = [sample for mode in ("valid", "test") for sample in samples_of(data, work, "learners", mode)]
    samples = [replace(sample, text=PLAIN_WORDS) for sample in voices]
    scores, labels = (verdicts(model, logits(model, samples)) for model in ("sentiment", "emotion"))
    is_child = np.array([int(row["age"]) <= OLDEST_CHILD for row in rows])
    for name, own in (("children", is_child), ("older learners", ~is_child)):
        share(f"{name}: sentiment negative", scores[own] < -NEUTRAL_BAND)
        share(f"{name}: emotion neutral", labels[own] == "neutral")


def natural(data: Path, work: Path) -> None:
    liked = [example.sample for example in reviews(data, work) if example.sample.label >= 1]
    share("  of +1 or more, called unpleasant", np.isin(verdicts("emotion", logits("emotion", liked)), UNPLEASANT))
    show("readers called neutral", emotions(examples_of(heard_in(data, work, "readers"))), "accuracy")
    for left_out in ((), STREAMS):
        result = emotions(examples_of(heard_in(data, work, "sitcom")), *left_out)
        show(f"sitcom-clips without {left_out}", result, "accuracy")
        sureness = result.probabilities.max(axis=1)
        print(f"  mean confidence {sureness.mean():.2f}")
        share("  of the rows not flagged unsure", (result.predicted == result.true)[sureness >= 0.5])


def valence(corpus: str, examples: list[Example]) -> None:
    """All clips get the same words."""
    samples = [replace(e.sample, text=PLAIN_WORDS) for e in examples if e.sample.label in ("happy", "anger", "sad")]
    scores, happy = logits("sentiment", samples)[:, 0], np.array([sample.label == "happy" for sample in samples])
    gap = scores[happy].mean() - scores[~happy].mean()
    print(f"  {corpus}, happy against angry or sad: AUC {roc_auc_score(happy, scores):.2f}, gap {gap:.2f}")


def acted(data: Path, work: Path) -> None:
    for corpus in (*ENGLISH, *FOREIGN):
        examples = examples_of(heard_in(data, work, corpus), PLAIN_WORDS if corpus in FOREIGN else "")
        show(corpus, emotions(examples), "mean_recall")
        valence(corpus, examples)
    actors = {row["speaker"]: row for row in clips(data, "cremad")}
    examples, groups = examples_of(heard_in(data, work, "cremad")), dict[str, list[Example]]()
    for example in examples:
        actor = actors[example.speaker]
        for group in (actor["sex"], "under 40" if int(actor["age"]) < 40 else "40 and over", actor["race"]):
            groups.setdefault(group, []).append(example)
    for group, own in sorted(groups.items()):
        show(f"CREMA-D, {group}, {len({example.speaker for example in own})} actors", emotions(own), "mean_recall")


def conditions(data: Path, work: Path) -> None:
    """RAVDESS's test actors: alone; with worse sound and their faces as they were; and joined."""
    dataset, random = heard_in(data, work, "ravdess"), np.random.default_rng(0)
    examples, rows = examples_of(dataset), r3dg.Dataset(dataset).rows
    for left_out in ((), ("audio",), ("face",)):
        show(f"RAVDESS without {left_out}", emotions(examples, *left_out), "accuracy")
    for number, (name, worsened) in enumerate(CONDITIONS.items()):
        folder, table = work / f"ravdess-condition-{number}", []
        for index, row in enumerate(rows):
            path = write(
                folder.with_suffix(".sounds") / f"{index}.flac",
                None,
                worsened(sound_of(Path(row["path"])), random),
                audio_codec="flac",
            )
            table.append({"path": str(path.absolute()), "label": row["label"]})
        worse = examples_of(extracted(table, folder))
        both = [replace(e, sample=replace(w.sample, face=e.sample.face)) for e, w in zip(examples, worse, strict=True)]
        show(f"  {name}", emotions(both), "accuracy")

    order = [index for index in random.permutation(len(rows)) if rows[index]["words"]]
    order.sort(key=lambda index: rows[index]["speaker"])
    videos = {
        joined([rows[index] for index in group], work / "ravdess-joined" / f"{number}.mp4", random): group
        for number, group in enumerate(order[first : first + JOINED] for first in range(0, len(order), JOINED))
    }
    hits = []
    for ((_, spans), group), recording in zip(
        videos.items(), r3dg.run([path for path, _ in videos], "emotion").recordings, strict=True
    ):
        for (start, end), index in zip(spans, group, strict=True):
            row = max(recording.utterances, key=lambda row: min(row.end, end) - max(row.start, start))
            hits.append(row.label == examples[index].sample.label)
    share("  trimmed, joined and cut automatically", hits)


def joined(rows: list[dict], path: Path, random: np.random.Generator) -> tuple[Path, tuple[tuple[float, float], ...]]:
    """Each clip from its first word to its last, with gaps of 0.3 to 1 s; and when each one is heard."""
    sounds, frames, spans = [], [], []
    for row in rows:
        first, past = int(row["words"][0]["start"] * FPS), int(row["words"][-1]["end"] * FPS) + 1
        own, gap = list(frames_of(Path(row["path"]), past / FPS, FPS))[first:], random.integers(3, 11)
        spans.append((len(frames) / FPS, (len(frames) + len(own)) / FPS))
        frames += own + own[-1:] * gap
        sound = np.concatenate([sound_of(Path(row["path"])), silence(1)])
        sounds += [sound[first * RATE // FPS : past * RATE // FPS], silence(gap / FPS)]
    return write(path, frames, np.concatenate(sounds), fps=FPS), tuple(spans)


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
            tested = [example for fold in folds for example in fold.data.examples if example.mode == "test"]
            result = Evaluation.of(logits.numpy(), tested, plan.config.classes)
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
        acted = heard_in(data, work / name, "ravdess", "--precision", name)
        show("  emotion", r3dg.evaluate(acted, "emotion", precision=name), "accuracy")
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


def half(data: Path, _work: Path) -> None:
    """The GPU's path in half precision against float32, on rows with equal words."""
    if gpu.why_unavailable():
        os.environ["R3DG_BATCHED"] = "half"
    for name, videos in (("the example", [EXAMPLE]), ("30 MOSI clips", clips_of(data))):
        rounded, exact = (
            r3dg.run(videos, segment="whole" if len(videos) > 1 else "auto", speakers=1, cache=False, **options)
            for options in ({"device": "cuda"}, {"device": "cpu", "precision": "float32"})
        )
        pairs = [(a, b) for a, b in zip(rounded, exact, strict=True) if word_error_rate([a.text], [b.text]) == 0]
        gaps = [abs(a.score - b.score) for a, b in pairs]
        print(f"{name}: {len(gaps)} of {len(exact)} rows have equal words, and differ by at most {max(gaps):.3f}")
        gaps = [abs(a.readings["voice"].score - b.readings["voice"].score) for a, b in pairs]
        print(f"  the voice's readings differ by at most {max(gaps):.3f}")


if __name__ == "__main__":
    run_parts(__doc__, natural, learners, acted, conditions, sarcasm, precision, half)
