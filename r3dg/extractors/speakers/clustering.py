"""Clusters the speaker embeddings of a recording's pieces into speakers, in time linear in their number.

The pieces are first divided into too many clusters, which are then merged. Each weighs as much as it is long.
Throughout, `embeddings` are unit vectors (pieces, width), `seconds` are the pieces' lengths, and `labels` give
each piece's cluster.
"""

import numpy as np

# Clusters whose true centres are more similar than this are one speaker. It depends on the smaller one's seconds:
# among all the ways to pick a few pieces, some look like another speaker by chance.
THRESHOLD_BY_SECONDS = {2: 0.22, 4: 0.35, 7: 0.44, 12: 0.49, 30: 0.52}
MIN_SPEAKER_SECONDS = 2.0
MIN_SPEAKER_SHARE = 0.005  # of all speech: in hours of it, coughs and laughter would form speakers of their own
MAX_CLUSTERS = 48  # before merging
PIECES_PER_CLUSTER = 3  # before merging
# The similarity of two pieces of one speaker, assumed as far as a small cluster cannot show its own.
PRIOR_SIMILARITY = 0.35
PRIOR_SECONDS = 3.0  # the speech that this assumption weighs as much as
K_MEANS_ROUNDS = 4


def cluster_speakers(embeddings: np.ndarray, seconds: np.ndarray, count: int | None) -> np.ndarray:
    """Returns a unit vector for each speaker (speakers, width).

    There are `count` speakers if there are enough pieces. Without a count, there are as many as can be told apart.
    """
    initial_count = min(len(embeddings) // PIECES_PER_CLUSTER, MAX_CLUSTERS)
    initial_count = max(initial_count, count or 2)
    labels = _divide(embeddings, seconds, initial_count)
    labels = _k_means(embeddings, seconds, labels)
    labels = _merge(embeddings, seconds, labels, count)
    labels = _k_means(embeddings, seconds, labels)
    return _centres(embeddings, seconds, labels)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scales each vector to a length of 1."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def _weights(labels: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Returns (clusters, pieces): a piece's seconds in the row of its cluster, and zero in the others."""
    is_member = labels == np.unique(labels)[:, None]
    return is_member * seconds


def _centres(embeddings: np.ndarray, seconds: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return unit(_weights(labels, seconds) @ embeddings)


def _renumbered(labels: np.ndarray) -> np.ndarray:
    """Numbers the clusters from 0 without gaps."""
    return np.unique(labels, return_inverse=True)[1]


def _k_means(embeddings: np.ndarray, seconds: np.ndarray, labels: np.ndarray) -> np.ndarray:
    for _ in range(K_MEANS_ROUNDS):
        labels = (embeddings @ _centres(embeddings, seconds, labels).T).argmax(axis=1)
    return _renumbered(labels)


def _divide(embeddings: np.ndarray, seconds: np.ndarray, count: int) -> np.ndarray:
    """Halves the most scattered cluster along its principal axis, until there are `count` clusters."""
    labels = np.zeros(len(embeddings), int)
    for new_label in range(1, min(count, len(embeddings))):
        weights = _weights(labels, seconds)
        scatter = weights.sum(axis=1) - np.linalg.norm(weights @ embeddings, axis=1)
        members = np.flatnonzero(weights[scatter.argmax()])
        offsets = embeddings[members] - np.average(embeddings[members], axis=0, weights=seconds[members])
        covariance = (offsets.T * seconds[members]) @ offsets
        principal_axis = np.linalg.eigh(covariance).eigenvectors[:, -1]
        labels[members[offsets @ principal_axis > 0]] = new_label
    return labels


def _centre_similarities(embeddings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Estimates the cosines between the clusters' true centres, free of the noise that makes short pieces differ."""
    sums = weights @ embeddings
    products = sums @ sums.T
    totals = weights.sum(axis=1)
    self_products = np.square(weights).sum(axis=1)  # of each piece with itself, which says nothing
    prior_weight = PRIOR_SECONDS**2
    pair_products = products.diagonal() - self_products + prior_weight * PRIOR_SIMILARITY
    pair_weights = totals**2 - self_products + prior_weight
    similarity_within = pair_products / pair_weights
    true_lengths = totals * np.sqrt(similarity_within.clip(0.05))
    return products / np.outer(true_lengths, true_lengths)


def _merge(embeddings: np.ndarray, seconds: np.ndarray, labels: np.ndarray, count: int | None) -> np.ndarray:
    """Merges clusters that are one speaker, then those too small to be a speaker, then more until `count` are left."""
    min_seconds = max(MIN_SPEAKER_SECONDS, MIN_SPEAKER_SHARE * seconds.sum())
    while labels.max() + 1 > (count or 1):
        weights = _weights(labels, seconds)
        totals = weights.sum(axis=1)
        smaller_totals = np.minimum.outer(totals, totals)
        thresholds = np.interp(smaller_totals, list(THRESHOLD_BY_SECONDS), list(THRESHOLD_BY_SECONDS.values()))
        margins = _centre_similarities(embeddings, weights) - thresholds
        np.fill_diagonal(margins, -np.inf)
        kept, absorbed = np.unravel_index(margins.argmax(), margins.shape)
        if margins[kept, absorbed] < 0:  # even the closest two are different speakers
            if totals.min() < min_seconds:
                absorbed = totals.argmin()
                kept = margins[absorbed].argmax()
            elif not count:
                break
        labels = _renumbered(np.where(labels == absorbed, kept, labels))
    return labels
