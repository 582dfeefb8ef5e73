"""Folders of utterances with their features: building, labelling, reading and exporting them."""
