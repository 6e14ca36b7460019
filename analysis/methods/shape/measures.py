"""Shape bias, error consistency (Geirhos et al., 2019 and 2020) and triplet bias, with intervals over images."""

from collections.abc import Sequence

import numpy as np

from cache_tool.results.intervals import Estimate, jackknife, wilson


def shape_bias(decided: np.ndarray, shapes: np.ndarray, textures: np.ndarray) -> Estimate | None:
    """Among (observers, images) decisions for either cue of a conflicting image, the share for its shape."""
    by_shape, by_texture = (((decided == cue) & (shapes != textures)).mean(0) for cue in (shapes, textures))
    if not (either := by_shape + by_texture).any():
        return None
    bias = by_shape.sum() / either.sum()
    return wilson(bias, (by_shape - bias * either) / either.sum(), int(np.count_nonzero(either)))


def error_consistency(first: np.ndarray, second: np.ndarray) -> Estimate | None:
    """The mean of Cohen's kappa over pairs of observers, from their (pairs, images) right and wrong answers."""

    def kappa(weights: np.ndarray) -> np.ndarray:
        a, b = weights @ first.T, weights @ second.T
        chance = a * b + (1 - a) * (1 - b)
        beyond = weights @ (first == second).T - chance
        return np.divide(beyond, 1 - chance, out=np.ones_like(a), where=chance < 1 - 1e-12).mean(1)

    estimate = jackknife(kappa, first.shape[1])
    return estimate and estimate.clipped(-1, 1)


def triplet_bias(embeddings: np.ndarray, shapes: Sequence[str], textures: Sequence[str]) -> Estimate | None:
    """The share of all triplets in which an image is nearer to one with its shape picture than to one with its texture.

    ``embeddings`` is (repeats, images, D), and nearness is their cosine. If all are the same, there is no bias.
    """
    units = embeddings / np.maximum(np.linalg.norm(embeddings.astype(float), axis=2, keepdims=True), 1e-30)
    if (units == units[:, :1]).all():
        return None
    shape_of, texture_of, anchors = np.array(shapes), np.array(textures), []
    for anchor, (shape, texture) in enumerate(zip(shapes, textures, strict=True)):
        same_shape, same_texture = shape_of == shape, texture_of == texture
        matches = np.flatnonzero(same_shape & ~same_texture), np.flatnonzero(same_texture & ~same_shape)
        to_shape, to_texture = ((units[:, rows] * units[:, [anchor]]).sum(2) for rows in matches)
        anchors.append((anchor, *matches, (to_shape[:, :, None] > to_texture[:, None]).mean(0)))

    def bias(weights: np.ndarray) -> np.ndarray:
        """A triplet weighs as the product of its images, so that leaving one out removes it from all three roles."""
        wins, triplets = np.zeros((2, len(weights)))
        for anchor, shape_rows, texture_rows, nearer in anchors:
            of_shape, of_texture = weights[:, [anchor]] * weights[:, shape_rows], weights[:, texture_rows]
            wins += (of_shape @ nearer * of_texture).sum(1)
            triplets += of_shape.sum(1) * of_texture.sum(1)
        return wins / triplets

    estimate = jackknife(bias, len(shapes))
    return estimate and wilson(estimate.value, estimate.influence)
