"""Checking that a file's numbers are an RDM, and that they are not similarities."""

import re

import numpy as np

_SIMILARITY = re.compile(
    r"(?<!dis)(?<!dis[_-])similar|(?<![a-z])(sim|rsm|corr(elation)?)s?[_-]?(mat(rix)?)?(?![\w-])", re.I
)
_SETTLE = "Give --values similarities or --values dissimilarities to say which it holds."
MEASURED = 200  # Stimuli, which are enough to show the direction.


def direction(rdm: np.ndarray) -> int:
    """1 if large values clearly mean unlike, -1 if they clearly mean alike, and 0 if the numbers do not show it.

    Two stimuli that are like a third are like each other. Once each stimulus's own mean is taken out, the products
    around triangles are therefore negative for dissimilarities, and positive for similarities.
    """
    step = -(-len(rdm) // MEASURED)
    count, sums = len(rdm := rdm[::step, ::step]), rdm.sum(0)
    centred = rdm - (sums + sums[:, None] - sums.sum() / (count - 1)) / (count - 2)
    np.fill_diagonal(centred, 0)
    if np.abs(centred).max() < 1e-6 * np.abs(rdm).max():
        return 0
    skew = (centred @ centred * centred).sum() / (centred**2).sum() ** 1.5
    noise = np.sqrt(6 * (count - 2)) / (count * (count - 1))  # Its deviation among independent values.
    return -int(np.sign(skew)) if abs(skew) > max(0.15, 5 * noise) else 0


def dissimilarities(stored: np.ndarray, count: int, called: str, values: str) -> np.ndarray:
    """A symmetric RDM with a zero diagonal, from a condensed one or a square of which one triangle may be empty."""
    rdm, (first, second) = np.zeros((count, count)), np.triu_indices(count, 1)
    rdm[(first, second) if stored.ndim == 1 else ...] = stored
    halves = [half for half in (rdm[first, second], rdm[second, first]) if np.nan_to_num(half).any()]
    if not halves or not np.isfinite(halves).all():
        raise ValueError("some of its dissimilarities are missing or not finite.")
    tolerance, diagonal = 1e-4 * np.abs(halves).max(), rdm.diagonal().copy()
    if not np.allclose(halves[0], halves[-1], rtol=0, atol=tolerance):
        raise ValueError("it is not symmetric. Average it with its transpose, if that is what you mean.")
    if not np.ptp(pairs := halves[0]):
        raise ValueError("it has the same value for every pair.")
    if values == "similarities":
        pairs = diagonal.max(initial=pairs.max(), where=np.isfinite(diagonal)) - pairs
    elif np.abs(np.nan_to_num(diagonal)).max() > tolerance:
        raise ValueError("its diagonal is not zero. If it holds similarities, give --values similarities.")
    rdm[first, second] = rdm[second, first] = pairs
    np.fill_diagonal(rdm, 0)
    if values == "auto":
        if _SIMILARITY.search(called):
            raise ValueError(f"it is called {' '.join(called.split())!r}, which suggests similarities. {_SETTLE}")
        if (measured := direction(rdm)) < 0:
            raise ValueError(f"its large values group the stimuli, as similarities do. {_SETTLE}")
        if not measured and np.isnan(diagonal).all():
            raise ValueError(f"its diagonal is empty, so nothing says whether 0 means alike. {_SETTLE}")
    return rdm
