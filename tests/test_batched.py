"""The GPU's path, on the CPU with the real weights."""

import json
import os
import subprocess
import sys

import pytest

import r3dg

SCRIPT = """
import json, sys, r3dg
rows = r3dg.run(sys.argv[1:], cache=False)
heavy = sorted({"transformers", "peft"} & set(sys.modules))
print(json.dumps([[row.to_dict() for row in rows], heavy, "torch" in sys.modules]))
"""


def test_workers_share_one_owner_that_gives_the_float32_rows_without_transformers(clip, bad_clip):
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, clip, bad_clip], env=os.environ | {"R3DG_BATCHED": "1"}
    )
    rows, heavy_imports, parent_ran_networks = json.loads(output)
    assert (heavy_imports, parent_ran_networks) == ([], True)
    with r3dg.Pipeline(precision="float32", device="cpu") as reference:
        for row, expected in zip(rows, (reference.run(path)[0] for path in (clip, bad_clip)), strict=True):
            assert (row["text"], row["start"], row["end"]) == (expected.text, expected.start, expected.end)
            assert row["score"] == pytest.approx(expected.score, abs=0.002)
