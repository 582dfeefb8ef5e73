"""Learning: labelled sources, the training loop, evaluation and ablations."""
