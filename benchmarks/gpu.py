"""Whole runs on a GPU, with real weights and decoding, beside the same machine's CPU and the careful yardstick.

usage: python -m benchmarks.gpu DATA [--minutes 30] [--clips 1500] [--without-cpu] [--peer careful|SCRIPT]

With R3DG_BATCHED=half, it runs the GPU's path where there is none.
"""

import json
import os
import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import numpy as np

from benchmarks.common import COMMAND, Cost, clips_of, cost, joined_video, mosi, parser, repeat, word_error_rate
from benchmarks.speed import FOUR_SECONDS, peer_command


def many_clips(data: Path, folder: Path, count: int) -> list[Path]:
    """Copies of mosi-clips; a different tail makes each one new to the cache."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, entry in enumerate(islice(cycle(mosi(data)), count)):
        (folder / f"{number}.mp4").write_bytes(
            entry.path.read_bytes() + (12).to_bytes(4) + b"free" + number.to_bytes(4)
        )
    return [folder / f"{number}.mp4" for number in range(count)]


def with_gpu_memory(device: str, *command: object) -> tuple[Cost, float]:
    """Also the most gigabytes that the command added on the GPU."""
    if device == "cpu" or os.environ.get("R3DG_BATCHED"):
        return cost(*command), 0.0
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,nounits,noheader", f"--id={device[5:] or 0}"]
    used, done = [int(subprocess.check_output(query))], Event()

    def watch() -> None:
        while not done.wait(0.5):
            used.append(int(subprocess.check_output(query)))

    Thread(target=watch, daemon=True).start()
    spent = cost(*command)
    done.set()
    return spent, (max(used) - used[0]) * 2**20 / 1e9


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--device", default="cuda")
    arguments.add_argument("--minutes", type=float, default=30)
    arguments.add_argument("--clips", type=int, default=1500)
    arguments.add_argument("--without-cpu", action="store_true")
    arguments.add_argument("--peer", nargs="*", default=["careful"])
    args = arguments.parse_args()
    jobs = {
        "one clip": [clips_of(args.data)[0].with_stem(FOUR_SECONDS)],
        f"{args.minutes:g} minutes of 720p": [
            repeat(joined_video(args.data, args.work), args.work / f"{args.minutes:g}-minutes.mp4", args.minutes)
        ],
        f"{args.clips} clips": many_clips(args.data, args.work / "many", args.clips),
    }
    devices = [args.device] if args.without_cpu or args.device == "cpu" else [args.device, "cpu"]
    run = [*COMMAND, "run", "--speakers", 1]
    for device in devices:  # converts the models
        cost(*run, "--device", device, "--no-cache", *jobs["one clip"], jobs[f"{args.clips} clips"][0])
    context = cost(sys.executable, "-c", f"import torch; torch.zeros(1, device={args.device!r})")
    print(f"import torch and a context: {context.seconds:.1f} s", flush=True)

    for name, videos in jobs.items():
        rows = {}
        for device in devices:
            with TemporaryDirectory() as scratch:
                output = Path(scratch, "rows.json")
                spent, gigabytes = with_gpu_memory(
                    device, *run, "--device", device, "--cache-dir", scratch, "-o", output, *videos
                )
                rows[device] = json.loads(output.read_bytes())
            print(f"{name}, {device}: {spent.seconds:.1f} s, {gigabytes:.1f} GB on the GPU", flush=True)
        texts = [
            [" ".join(row["text"] for row in own if row["video"] == str(video)) for video in videos]
            for own in rows.values()
        ]
        means = [np.mean([row["score"] for row in own if row["score"] is not None]) for own in rows.values()]
        if len(devices) > 1:
            differing = word_error_rate(texts[1], texts[0])
            print(f"  between them: {differing:.1f}% of words, {means[0] - means[1]:+.3f} in the mean score")
        for peer in args.peer:
            print(f"  {peer}: {cost(*peer_command(peer, args.data, args.work), *videos).seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
