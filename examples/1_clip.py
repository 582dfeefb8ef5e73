"""Score one clip."""

from pathlib import Path

import r3dg

results = r3dg.run(Path(__file__).with_name("clip.mp4"))
for utterance in results:
    print(f"{utterance.start:5.1f} s  {utterance.score:+.2f} {utterance.label:9} {utterance.text}")
results.plot().savefig("timeline.png")
