"""Raw video in, a sentiment or emotion score per utterance out.

>>> import r3dg
>>> for utterance in r3dg.run("clip.mp4"):
...     print(utterance.start, utterance.text, utterance.score)
"""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when ONNX Runtime loads; its default is to report usage
