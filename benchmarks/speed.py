"""Whole-process time and peak memory, side by side with the yardsticks, with an empty cache and models on disk.

usage: python -m benchmarks.speed DATA [--peer careful|plain|SCRIPT ...]

A SCRIPT takes the arguments CT2_WHISPER_DIR YUNET_ONNX VIDEO...
"""

import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.common import COMMAND, Cost, clips_of, cost, joined_video, parser
from r3dg.runtime import hub

FOUR_SECONDS = "18"


def peer_command(peer: str, data: Path, work: Path) -> list[object]:
    whisper, converted = hub.fetch("openai/whisper-base"), work / "ct2-whisper"
    if not converted.exists():
        converter = Path(sys.executable).with_name("ct2-transformers-converter")
        options = "--quantization", "int8", "--copy_files", "tokenizer.json", "--output_dir", converted
        subprocess.run([converter, "--model", whisper, *options], check=True, capture_output=True)
    script = [Path(__file__).with_name("peers.py"), peer] if peer in ("careful", "plain") else [peer]
    yunet = data / "models" / "face_detection_yunet_2023mar.onnx"
    return [sys.executable, *script, whisper if peer == "plain" else converted, yunet]


def summary(costs: list[Cost]) -> str:
    return f"{median(c.seconds for c in costs):.2f} s, {max(c.gigabytes for c in costs):.2f} GB"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--peer", nargs="*", default=["careful", "plain"])
    arguments.add_argument("--runs", type=int, default=3)
    args = arguments.parse_args()
    clips = clips_of(args.data)
    jobs = {
        "one clip": [clips[0].with_stem(FOUR_SECONDS)],
        "folder": clips,
        "long video": [joined_video(args.data, args.work)],
    }
    peers = {peer: peer_command(peer, args.data, args.work) for peer in args.peer}
    for command in (
        [*COMMAND, "run", "--speakers", 1, "--no-cache"],
        *peers.values(),
    ):  # fetches models and warms the disk's cache
        cost(*command, *jobs["one clip"])

    for name, videos in jobs.items():
        ours, again, theirs = [], [], {peer: [] for peer in peers}
        for _ in range(args.runs):
            with TemporaryDirectory() as cache:
                for costs in (ours, again):
                    costs.append(cost(*COMMAND, "run", "--speakers", 1, "--cache-dir", cache, *videos))
            for peer, command in peers.items():
                theirs[peer].append(cost(*command, *videos))
        print(f"{name}: {summary(ours)}; cached {median(c.seconds for c in again):.2f} s", flush=True)
        for peer, costs in theirs.items():
            ratio = median(peer_cost.seconds / own.seconds for peer_cost, own in zip(costs, ours, strict=True))
            print(f"  {peer}: {summary(costs)}, {ratio:.1f}× ours", flush=True)
    for name, command in (("--help", [*COMMAND, "--help"]), ("import torch", [sys.executable, "-c", "import torch"])):
        print(f"{name}: {median(cost(*command).seconds for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
