"""The default precision against float32 on older processors, imitated by hiding this one's newer instructions.

It needs Linux on x86-64, a C compiler, and a processor with AVX-512 that can trap CPUID.

usage: python -m benchmarks.processors DATA
"""

import subprocess
from pathlib import Path

from benchmarks.common import COMMAND, clips_of, cost, parser

LEVELS = {"AVX-512 without VNNI or bfloat16": 2, "AVX2": 1, "AVX": 0}

if __name__ == "__main__":
    args = parser(__doc__).parse_args()
    args.work.mkdir(exist_ok=True)
    clips, yunet = clips_of(args.data)[:10], args.data / "models" / "face_detection_yunet_2023mar.onnx"
    for name, level in LEVELS.items():
        source, library = Path(__file__).with_name("older_processor.c"), args.work.absolute() / f"level{level}.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", f"-DLEVEL={level}", source, "-o", library], check=True)
        run = "env", f"LD_PRELOAD={library}", *COMMAND, "run", "--no-cache", "--face-detector", yunet
        seconds = {}
        for precision in ("auto", "float32"):
            cost(*run, "--precision", precision, clips[0])  # converts the models
            seconds[precision] = cost(*run, "--precision", precision, *clips).seconds
        print(f"{name}: {seconds['auto']:.1f} s, and {seconds['float32']:.1f} s in float32", flush=True)
