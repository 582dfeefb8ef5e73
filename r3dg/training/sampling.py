"""Drawing training samples by their weights, and grouping them into batches."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from r3dg.models.samples import Sample

BATCHES_SORTED_TOGETHER = 60
MAX_SIZE_JITTER = 1.15  # a factor on each sample's size, so that a small dataset forms new batches in every epoch


class WeightedSampler:
    """Draws samples with replacement, each with a chance in proportion to its weight."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        self.cumulative_weights = np.cumsum([sample.weight for sample in samples])

    def draw(self, random: np.random.Generator) -> Sample:
        point = random.random() * self.cumulative_weights[-1]
        return self.samples[int(np.searchsorted(self.cumulative_weights, point, "right"))]


def epoch_size(samples: Sequence[Sample]) -> int:
    """Returns the number of samples in an epoch, which is the sum of their weights."""
    return max(1, round(sum(sample.weight for sample in samples)))


def draw_epoch(samples: Sequence[Sample], random: np.random.Generator) -> Sequence[Sample]:
    """Returns an epoch's samples: each as often as its weight, rounded up or down at random."""
    if all(sample.weight == 1 for sample in samples):
        return samples
    # Systematic sampling: evenly spaced points, with one random offset, along the shuffled weights.
    order = random.permutation(len(samples))
    cumulative_weights = np.cumsum([samples[index].weight for index in order])
    count = epoch_size(samples)
    points = (np.arange(count) + random.random()) * cumulative_weights[-1] / count
    drawn = order[np.searchsorted(cumulative_weights, points, "right")]
    return [samples[index] for index in drawn]


def shuffled_batches(
    samples: Sequence[Sample],
    batch_size: int,
    random: np.random.Generator,
    size_of: Callable[[Sample], tuple[int, int]] | None,
) -> Iterator[list[Sample]]:
    """Yields batches in random order. Given `size_of`, each holds samples of similar sizes, and so little padding."""
    order = random.permutation(len(samples)).tolist()
    if size_of:
        sizes = [tuple(np.multiply(size_of(sample), random.uniform(1, MAX_SIZE_JITTER))) for sample in samples]
        pool_size = batch_size * BATCHES_SORTED_TOGETHER
        for start in range(0, len(order), pool_size):
            pool = slice(start, start + pool_size)
            order[pool] = sorted(order[pool], key=lambda index: sizes[index])
    for start in random.permutation(range(0, len(order), batch_size)):
        yield [samples[index] for index in order[start : start + batch_size]]
