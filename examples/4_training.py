"""Train on the dataset of 3_dataset.py, and score raw video. The model remembers how its features were made.

Two training rows teach it nothing, so these scores only show the steps.
"""

from pathlib import Path

import r3dg

(model,) = r3dg.train("my-dataset", "my-model.safetensors", tuning="frozen", epochs=5)
for utterance in r3dg.run(Path(__file__).with_name("clip.mp4"), model):
    print(utterance.score, utterance.text)
