"""Score every recording in a folder. One that cannot be read does not stop the rest."""

from pathlib import Path

import r3dg

with r3dg.Pipeline("sentiment") as pipeline:  # keeps its models loaded for further calls
    results = pipeline.run(Path(__file__).parent)

results.save("scores.csv")
for recording in results.recordings:
    print(recording.video, recording.error or [utterance.label for utterance in recording.utterances])
