"""R3DG, its text encoder, metrics and checkpoints. Arrays in, scores out."""
