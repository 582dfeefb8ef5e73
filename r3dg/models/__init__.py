"""R3DG, its text encoder, training, metrics and checkpoints. Arrays in, scores out."""
