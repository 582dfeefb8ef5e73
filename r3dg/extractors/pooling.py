"""Averaging a timed sequence over spans: a regular grid, or words."""

import numpy as np


def pool(
    values: np.ndarray, times: np.ndarray, spans: np.ndarray, *, reach: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the rows whose time is in each [start, end) of `spans` (N, 2), and which spans had any.

    A span without rows, such as a short word between two frames, takes the nearest row within `reach` seconds.
    Failing that, it is zero and masked.
    """
    pooled, mask = np.zeros((len(spans), values.shape[1]), values.dtype), np.zeros(len(spans), bool)
    exact = values.astype(np.float32)
    for index, ((start, end), (first, past)) in enumerate(zip(spans, np.searchsorted(times, spans), strict=True)):
        if first < past:
            pooled[index], mask[index] = exact[first:past].mean(axis=0), True
        elif len(times):
            nearest = min(
                {max(first - 1, 0), min(first, len(times) - 1)}, key=lambda i: abs(times[i] - (start + end) / 2)
            )
            if max(start - times[nearest], times[nearest] - end) < reach:
                pooled[index], mask[index] = values[nearest], True
    return pooled, mask
