"""Shape bias and error consistency (Geirhos et al., 2019 and 2020), for any weights of the images."""

import numpy as np

RESAMPLES = 1000


def image_weights(images: int) -> np.ndarray:
    """(1 + resamples, images): first all images alike, then bootstrap resamples of them."""
    counts = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), RESAMPLES)
    return np.vstack([np.ones(images), counts]) / images


def shape_bias(decided: np.ndarray, shapes: np.ndarray, textures: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Among (observers, images) decisions for either cue of a conflicting image, the share for its shape."""
    by_shape, by_texture = (weights @ ((decided == cue) & (shapes != textures)).mean(0) for cue in (shapes, textures))
    with np.errstate(invalid="ignore"):
        return by_shape / (by_shape + by_texture)


def error_consistency(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Cohen's kappa between two observers' right and wrong answers, image by image."""
    a, b = weights @ first, weights @ second
    expected = a * b + (1 - a) * (1 - b)
    return np.divide(
        weights @ (first == second) - expected, 1 - expected, out=np.ones_like(a), where=expected < 1 - 1e-12
    )
