"""How much of a network's response survives a change: agreement, kappa and similarity, each with its interval."""

from dataclasses import replace

import numpy as np

from cache_tool.results.intervals import MOST_GROUPS, Estimate, jackknife, share, student, wilson

LEAST_IMAGES = 10  # Distinct ones, for a centre that means something.
_CHUNK = 2048  # Images that are held in float64 at once.


def agreement(intact: np.ndarray, changed: np.ndarray) -> Estimate:
    """The share of the (repeats, images) changed decisions that equal the (images,) intact ones."""
    return share((changed == intact).mean(0))


def kappa(intact: np.ndarray, changed: np.ndarray) -> Estimate | None:
    """Cohen's kappa between the (images,) intact and the (repeats, images) changed decisions, all repeats together.

    It is None if every decision is the same one, because chance then explains all agreement.
    """
    images = len(intact)
    classes = np.unique(np.vstack([intact, changed]), return_inverse=True)[1].reshape(-1, images)
    same = (changed == intact).mean(0)

    def shares(weights: np.ndarray, decided: np.ndarray) -> np.ndarray:
        """(samples, classes), of (repeats, images) decisions."""
        size = classes.max() + 1
        places = size * np.arange(len(weights))[:, None]
        counts = (np.bincount((places + row).ravel(), weights.ravel(), size * len(weights)) for row in decided)
        return np.reshape(sum(counts), (-1, size)) / len(decided)

    def chance(weights: np.ndarray) -> np.ndarray:
        return (shares(weights, classes[:1]) * shares(weights, classes[1:])).sum(1)

    def statistic(weights: np.ndarray) -> np.ndarray:
        room = 1 - chance(weights)
        return np.where(room > 1e-12, 1 - weights @ (1 - same) / room, np.nan)

    if (estimate := jackknife(statistic, images)) is None:
        return None
    # On the scale of agreement it is a share, and Wilson's interval stays open when all images behave alike.
    room = 1 - chance(np.full((1, images), 1 / images)).item()
    # The more of the images have one class, the fewer can tell agreement from chance.
    widened = wilson(same.mean(), room * estimate.influence, images * room**0.5).scaled(1 / room, 1 - 1 / room)
    value = round(estimate.value, 12) + 0.0  # A constant answer gives 0, not rounding's -1e-16.
    return replace(widened, value=value, unseen=widened.unseen * room).clipped(-1, 1)


def similarity(intact: np.ndarray, changed: np.ndarray) -> Estimate | None:
    """The mean cosine between (images, D) intact and (repeats, images, D) changed embeddings, less the intact mean.

    It is 1 for no change and about 0 for unrelated images. That mean includes each image itself, so the jackknife
    corrects the bias, and recomputes the mean in every sample. It is None for under 10 distinct images.
    """
    if not _enough_distinct(intact):
        return None
    centre = intact.mean(0, dtype=float)
    chunks = [slice(start, start + _CHUNK) for start in range(0, len(intact), _CHUNK)]

    def statistic(weights: np.ndarray) -> np.ndarray:
        # From the mean of all images to each sample's.
        shifts = np.asarray(sum(weights[:, chunk] @ (intact[chunk] - centre) for chunk in chunks))
        lost = np.zeros(len(weights))
        for chunk in chunks:
            before = intact[chunk] - centre
            length_before = _distances(before, shifts)
            for repeat in changed:
                after = repeat[chunk] - centre
                length_after, moved = _distances(after, shifts), np.square(after - before).sum(1)
                # One minus the cosine, by the law of cosines. It is exactly 0 for an image that did not move.
                lengths = 2 * length_before * length_after
                loss = np.where(lengths > 0, (moved - (length_before - length_after) ** 2) / lengths, 1).clip(0, 2)
                lost += (weights[:, chunk] * loss * (moved > 0)).sum(1)
        return 1 - lost / len(changed)

    estimate = jackknife(statistic, len(intact), correct_bias=True)
    if estimate is None or abs(estimate.value) >= 1:
        return estimate and estimate.clipped(-1, 1)
    # Near 1, a few images make most of the loss. So the interval is made on Fisher's scale, with as many degrees of
    # freedom as their part in the variance leaves (Satterthwaite's).
    squares, images = estimate.influence**2, len(intact)
    degrees = min(images - 1, MOST_GROUPS - 1, 2 * squares.sum() ** 2 / (images * squares.var() + 1e-300))
    arm = student(0, squares.sum(), max(2, degrees)).high / (1 - estimate.value**2)
    low, high = np.tanh(np.arctanh(estimate.value) + np.array([-arm, arm])).tolist()
    return replace(estimate, low=low, high=high)


def _distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(centres, points) Euclidean distances."""
    squares = np.square(points).sum(1) - 2 * (centres @ points.T) + np.square(centres).sum(1)[:, None]
    return np.sqrt(squares.clip(0))


def _enough_distinct(embeddings: np.ndarray) -> bool:
    """Whether 10 of the embeddings differ by more than float32's rounding, which depends on the batch."""
    distinct: list[np.ndarray] = []
    for embedding in embeddings:
        embedding = embedding.astype(float)
        if all(np.linalg.norm(embedding - other) > 1e-5 * np.linalg.norm(other) for other in distinct):
            distinct.append(embedding)
        if len(distinct) == LEAST_IMAGES:
            return True
    return False
