"""Turn a table of labelled cuts into a dataset, with features averaged over each word.

One synthetic clip shows the steps. Real data needs many speakers, each in one split only.
"""

from pathlib import Path

import r3dg

extraction = r3dg.extract(Path(__file__).with_name("labels.csv"), "my-dataset", align="word")
print(extraction.utterances, "utterances")
print(r3dg.Dataset("my-dataset").summary())
