"""Where this program keeps things on the user's machine, and how much."""

import os
import re
from pathlib import Path

from platformdirs import user_cache_path, user_state_path

from r3dg.errors import UsageError

NAME = "r3dg-pipeline"
DEFAULT_CACHE_GB = "10"


def cache_dir() -> Path:
    """Returns the folder for the cached results of the pipeline's stages."""
    return Path(os.environ.get("R3DG_CACHE_DIR") or user_cache_path(NAME)).absolute()


def models_dir() -> Path:
    """Returns the folder for converted models, and for downloaded ones that are a single file."""
    return Path(os.environ.get("R3DG_MODELS_DIR") or user_cache_path(NAME) / "models").absolute()


def state_dir() -> Path:
    """Returns the folder for small notes that cannot be rebuilt: which outputs are ours, and where local models lie."""
    return Path(os.environ.get("R3DG_STATE_DIR") or user_state_path(NAME)).absolute()


def cache_cap_bytes() -> float:
    """Returns the size to which the cache may grow."""
    size = os.environ.get("R3DG_CACHE_GB", DEFAULT_CACHE_GB)
    if not re.fullmatch(r"\d*\.?\d+", size):
        raise UsageError(f"R3DG_CACHE_GB is {size!r}. Set it to a number, such as 20.")
    return float(size) * 1e9
