"""Raw video in, a sentiment or emotion score per utterance out.

>>> import r3dg
>>> for utterance in r3dg.run("clip.mp4"):
...     print(utterance.start, utterance.text, utterance.score)
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when ONNX Runtime loads; its default is to report usage

if TYPE_CHECKING:
    from r3dg.errors import DataError, MediaError, ModelError, R3DGError, UsageError
    from r3dg.extractors.words import Word
    from r3dg.pipeline.ablation import ablate
    from r3dg.pipeline.data.dataset import Dataset
    from r3dg.pipeline.data.export import export
    from r3dg.pipeline.data.labels import read_sheet, write_sheet
    from r3dg.pipeline.data.torch_dataset import UtteranceDataset, collate
    from r3dg.pipeline.evaluation import evaluate
    from r3dg.pipeline.extraction import extract
    from r3dg.pipeline.learning import train
    from r3dg.pipeline.pipeline import Pipeline, run
    from r3dg.pipeline.records import Recording, Utterance
    from r3dg.pipeline.results import Results

# Imported on first use, so that `import r3dg` costs nothing.
_MODULES = {
    "errors": ("DataError", "MediaError", "ModelError", "R3DGError", "UsageError"),
    "extractors.words": ("Word",),
    "pipeline.ablation": ("ablate",),
    "pipeline.data.dataset": ("Dataset",),
    "pipeline.data.labels": ("read_sheet", "write_sheet"),
    "pipeline.data.export": ("export",),
    "pipeline.data.torch_dataset": ("UtteranceDataset", "collate"),
    "pipeline.evaluation": ("evaluate",),
    "pipeline.extraction": ("extract",),
    "pipeline.learning": ("train",),
    "pipeline.pipeline": ("Pipeline", "run"),
    "pipeline.records": ("Recording", "Utterance"),
    "pipeline.results": ("Results",),
}
__all__ = [
    "DataError", "Dataset", "MediaError", "ModelError", "Pipeline", "R3DGError", "Recording", "Results", "UsageError",
    "Utterance", "UtteranceDataset", "Word", "ablate", "collate", "evaluate", "export", "extract", "read_sheet", "run",
    "train", "write_sheet",
]  # fmt: skip


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"r3dg.{module}"), name)
    raise AttributeError(f"module 'r3dg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
