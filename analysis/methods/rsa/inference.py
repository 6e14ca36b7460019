"""Tests of RDMs' scores that generalise over both subjects and stimuli.

The variance is that of the corrected two-factor bootstrap of Schütt et al. (eLife, 2023). Only the stimuli are
resampled here, because what resampling subjects does to a mean is known exactly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from analysis.methods.rsa.comparing import RESAMPLES, Vectors, resampled

LEVEL = 0.05


class Estimate(NamedTuple):
    """Arrays, with an item for each quantity."""

    value: np.ndarray
    error: np.ndarray
    freedom: int

    @property
    def interval(self) -> np.ndarray:
        return self.value + stdtrit(self.freedom, 1 - LEVEL / 2) * self.error * np.array([[-1], [1]])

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
    models: np.ndarray, references: Sequence[np.ndarray], method: str, resamples: int = RESAMPLES
) -> list[np.ndarray]:
    """For each reference, (1 + resamples, models + 1, subjects) scores. The first sample is all of the stimuli.

    The last row has the subjects' shares in the lower end of the noise ceiling.
    """
    ours, theirs = Vectors(models, method), [Vectors(subjects, method) for subjects in references]
    count, found = models.shape[1], [list[np.ndarray]() for _ in references]
    for counts in (np.ones(count, int), *resampled(count, resamples)):
        units = ours.unit(counts)
        for scores, reference in zip(found, theirs, strict=True):
            subjects = reference.unit(counts)
            scores.append(np.vstack([units @ subjects.T, _ceiling_shares(subjects @ subjects.T)]))
    return [np.array(scores) for scores in found]


def estimate(values: np.ndarray, stimuli: int) -> Estimate:
    """The mean over subjects of (1 + resamples, quantities, subjects) values, with its standard error."""
    subjects, more_stimuli = values.shape[2], stimuli / (stimuli - 1)
    by_stimuli = np.nanvar(values[1:].mean(2), 0, ddof=1)  # A resample can leave a category RDM constant.
    if subjects == 1:
        return Estimate(values[0, :, 0], np.sqrt(more_stimuli * by_stimuli), stimuli - 1)
    by_subjects, more_subjects = values[0].var(1) / subjects, subjects / (subjects - 1)
    by_both = by_stimuli + np.nanmean(values[1:].var(2), 0) / subjects
    single = more_subjects * by_subjects, more_stimuli * by_stimuli
    variance = sum(single) - more_subjects * more_stimuli * (by_both - by_subjects - by_stimuli)
    variance = np.minimum(np.maximum(variance, np.maximum(*single)), by_both)
    return Estimate(values[0].mean(1), np.sqrt(variance), min(subjects, stimuli) - 1)


def differences(values: np.ndarray, pairs: Sequence[tuple[int, int]], stimuli: int) -> Estimate:
    """Of each pair of quantities, the first less the second. It goes in pieces, as there may be thousands."""
    pieces = (np.array(pairs[start : start + 256]) for start in range(0, len(pairs), 256))
    found = [estimate(values[:, some[:, 0]] - values[:, some[:, 1]], stimuli) for some in pieces]
    return Estimate(np.hstack([one.value for one in found]), np.hstack([one.error for one in found]), found[0].freedom)


def corrected(p_values: np.ndarray) -> np.ndarray:
    """For a false discovery rate (Benjamini and Hochberg, 1995)."""
    from scipy.stats import false_discovery_control

    return false_discovery_control(np.nan_to_num(p_values, nan=1))
