"""Experiments: labelled sources, training, evaluation and ablations."""
