"""What Python programs call: `run` and `Pipeline`, their inputs and results, `summary` and `doctor`."""
