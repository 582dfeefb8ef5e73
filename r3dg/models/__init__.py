"""R3DG, its text encoder, metrics and checkpoints. They take arrays and give scores."""
