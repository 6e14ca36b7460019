"""Intervals and tests of RDMs' scores that generalise over both subjects and stimuli.

The variance is that of the corrected two-factor bootstrap of Schütt et al. (eLife, 2023). Only the stimuli are
resampled here, because what resampling subjects does to a mean is known exactly.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr

from analysis.methods.rsa.comparing import RESAMPLES, Vectors, as_stack, resampled
from cache_tool.errors import InputError, in_range
from cache_tool.results.intervals import student

LEVEL = 0.05


class Comparison(NamedTuple):
    """A score and its interval: numbers for one RDM, and arrays for a stack of them."""

    score: Any
    low: Any
    high: Any


class Means(NamedTuple):
    """Means with their standard errors, as arrays with an item for each quantity."""

    value: np.ndarray
    error: np.ndarray
    freedom: int

    @property
    def interval(self) -> np.ndarray:
        return self.value + student(0, 1, self.freedom).high * self.error * np.array([[-1], [1]])

    def p(self, sides: int) -> np.ndarray:
        """Of being no greater than zero, or with two sides, of being zero."""
        t = self.value / np.maximum(self.error, 1e-9)
        return stdtr(self.freedom, -t) if sides == 1 else 2 * stdtr(self.freedom, -np.abs(t))


@np.errstate(invalid="ignore", divide="ignore")
def _ceiling_shares(likeness: np.ndarray) -> np.ndarray:
    """Each subject's share in the mean match of one subject to the others, from the matches of all pairs.

    A subject is also among everybody else's others, so these are the jackknife's pseudo-values.
    """
    count, sums = len(likeness), likeness.sum(1)
    whole = np.mean((sums - 1) / np.sqrt(sums.sum() - 2 * sums + 1))
    if count < 3:
        return np.full(count, whole)
    lengths = np.sqrt(sums.sum() - 2 * sums[:, None] - 2 * sums + 2 + 2 * likeness)
    without = np.where(np.eye(count), 0, (sums[:, None] - 1 - likeness) / lengths).sum(0) / (count - 1)
    return whole + (count - 1) * (without.mean() - without)


def subject_scores(
    models: np.ndarray, references: Sequence[np.ndarray], method: str, resamples: int = RESAMPLES, seed: int = 0
) -> list[np.ndarray]:
    """For each reference, (1 + resamples, models + 1, subjects) scores. The first sample is all of the stimuli.

    The last row has the subjects' shares in the lower end of the noise ceiling.
    """
    ours, theirs = Vectors(models, method), [Vectors(subjects, method) for subjects in references]
    count, samples = models.shape[1], [list[np.ndarray]() for _ in references]
    for counts in (np.ones(count, int), *resampled(count, resamples, seed)):
        units = ours.unit(counts)
        for scores, reference in zip(samples, theirs, strict=True):
            subjects = reference.unit(counts)
            scores.append(np.vstack([units @ subjects.T, _ceiling_shares(subjects @ subjects.T)]))
    return [np.array(scores) for scores in samples]


def estimate(values: np.ndarray, stimuli: int) -> Means:
    """The mean over subjects of (1 + resamples, quantities, subjects) values, with its standard error."""
    subjects, more_stimuli = values.shape[2], stimuli / (stimuli - 1)
    by_stimuli = np.nanvar(values[1:].mean(2), 0, ddof=1)  # A resample can leave a category RDM constant.
    if subjects == 1:
        return Means(values[0, :, 0], np.sqrt(more_stimuli * by_stimuli), stimuli - 1)
    by_subjects, more_subjects = values[0].var(1) / subjects, subjects / (subjects - 1)
    by_both = by_stimuli + np.nanmean(values[1:].var(2), 0) / subjects
    single = more_subjects * by_subjects, more_stimuli * by_stimuli
    variance = sum(single) - more_subjects * more_stimuli * (by_both - by_subjects - by_stimuli)
    variance = np.minimum(np.maximum(variance, np.maximum(*single)), by_both)
    return Means(values[0].mean(1), np.sqrt(variance), min(subjects, stimuli) - 1)


def differences(values: np.ndarray, pairs: Sequence[tuple[int, int]], stimuli: int) -> Means:
    """Of each pair of quantities, the first less the second. It goes in pieces, as there may be thousands."""
    pieces = (np.array(pairs[start : start + 256]) for start in range(0, len(pairs), 256))
    parts = [estimate(values[:, some[:, 0]] - values[:, some[:, 1]], stimuli) for some in pieces]
    means, errors, freedoms = zip(*parts, strict=True)
    return Means(np.hstack(means), np.hstack(errors), freedoms[0])


def corrected(p_values: np.ndarray) -> np.ndarray:
    """Adjust p values for a false discovery rate (Benjamini and Hochberg, 1995)."""
    from scipy.stats import false_discovery_control

    return false_discovery_control(np.nan_to_num(p_values, nan=1))


def compare(
    rdms: Any, reference: Any, method: str = "pearson", *, resamples: int = RESAMPLES, seed: int = 0
) -> Comparison:
    """Score RDMs against a reference.

    Args:
        rdms: One (n, n) RDM, or a stack of them.
        reference: One RDM, or a stack of subjects, whose scores are averaged.
        method: pearson, spearman or cka.
        resamples: Of the images, for the 95% interval, which allows for images and subjects. 0 skips it.
        seed: Decides the resamples.

    Returns:
        The score and the ends of its interval: three numbers, or three arrays for a stack.

    Example:
        >>> distances = analysis.rdm(np.random.default_rng(0).normal(size=(20, 30)))
        >>> score, low, high = analysis.compare(distances, distances**2, "spearman")
        >>> round(score, 6)
        1.0
    """
    in_range("resamples", resamples, 0, 100_000)
    models, subjects = as_stack(rdms), as_stack(reference)
    count = models.shape[1]
    if subjects.shape[1] != count:
        raise InputError(f"The RDMs have {count} images, and the reference has {subjects.shape[1]}.")
    scores = subject_scores(models, [subjects], method, resamples, seed)[0][:, :-1]
    low = high = score = scores[0].mean(1)
    if not np.isfinite(score).all():
        raise InputError("An RDM has the same value for every pair, so it cannot be compared.")
    if len(scores) > 2:
        low, high = estimate(scores, count).interval.clip(-1, 1)
    return Comparison(*(values if np.ndim(rdms) == 3 else float(values[0]) for values in (score, low, high)))
