"""Averages a timed sequence over spans, such as the cells of a regular grid, or words."""

import numpy as np


def pool(
    values: np.ndarray, times: np.ndarray, spans: np.ndarray, *, reach: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean of the rows whose time is in each [start, end) of `spans` (N, 2), and which spans had any.

    A span without rows, such as a short word between two frames, takes the nearest row within `reach` seconds.
    Failing that, it is zero and masked.
    """
    pooled = np.zeros((len(spans), values.shape[1]), values.dtype)
    mask = np.zeros(len(spans), bool)
    float32_values = values.astype(np.float32)
    for index, (first, past) in enumerate(np.searchsorted(times, spans)):
        if first < past:
            pooled[index] = float32_values[first:past].mean(axis=0)
            mask[index] = True
        elif len(times):
            start, end = spans[index]
            middle = (start + end) / 2
            neighbours = {max(first - 1, 0), min(first, len(times) - 1)}
            distances = {row: abs(times[row] - middle) for row in neighbours}
            nearest = min(distances, key=distances.__getitem__)
            seconds_outside = max(start - times[nearest], times[nearest] - end)
            if seconds_outside < reach:
                pooled[index] = values[nearest]
                mask[index] = True
    return pooled, mask
