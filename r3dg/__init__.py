"""Raw video in, a sentiment or emotion score per utterance out.

>>> import r3dg
>>> for utterance in r3dg.run("clip.mp4"):
...     print(utterance.start, utterance.text, utterance.score)
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.5.0"

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when ONNX Runtime loads; its default is to report usage
os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")  # OpenCV 5 warns of its new engine whenever YuNet is loaded

if TYPE_CHECKING:
    from r3dg.api.pipeline import Pipeline, run
    from r3dg.api.results import Results
    from r3dg.api.summary import Summary, summary
    from r3dg.datasets.agreement import agreement
    from r3dg.datasets.build import extract
    from r3dg.datasets.export import export
    from r3dg.datasets.labelling import write_page
    from r3dg.datasets.sheets import read_sheet, write_sheet
    from r3dg.datasets.store import Dataset
    from r3dg.datasets.torch_dataset import UtteranceDataset, collate
    from r3dg.errors import DataError, InternalError, MediaError, ModelError, R3DGError, UsageError
    from r3dg.records import Reading, Recording, Score, Utterance, Word
    from r3dg.training.ablation import ablate
    from r3dg.training.comparison import compare
    from r3dg.training.evaluation import evaluate
    from r3dg.training.info import info
    from r3dg.training.train import train

# Imported on first use, so that `import r3dg` costs nothing.
_MODULES = {
    "errors": ("DataError", "InternalError", "MediaError", "ModelError", "R3DGError", "UsageError"),
    "training.ablation": ("ablate",),
    "datasets.store": ("Dataset",),
    "datasets.sheets": ("read_sheet", "write_sheet"),
    "datasets.labelling": ("write_page",),
    "datasets.agreement": ("agreement",),
    "api.summary": ("Summary", "summary"),
    "training.comparison": ("compare",),
    "training.info": ("info",),
    "datasets.export": ("export",),
    "datasets.torch_dataset": ("UtteranceDataset", "collate"),
    "training.evaluation": ("evaluate",),
    "datasets.build": ("extract",),
    "training.train": ("train",),
    "api.pipeline": ("Pipeline", "run"),
    "records": ("Reading", "Recording", "Score", "Utterance", "Word"),
    "api.results": ("Results",),
}
__all__ = [
    "DataError", "Dataset", "InternalError", "MediaError", "ModelError", "Pipeline", "R3DGError", "Reading",
    "Recording", "Results", "Score", "Summary", "UsageError", "Utterance", "UtteranceDataset", "Word", "ablate",
    "agreement", "collate", "compare", "evaluate", "export", "extract", "info", "read_sheet", "run", "summary",
    "train", "write_page", "write_sheet",
]  # fmt: skip


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"r3dg.{module}"), name)
    raise AttributeError(f"module 'r3dg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
