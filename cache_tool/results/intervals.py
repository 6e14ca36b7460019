"""95% intervals over images and seeds, and on the difference of two estimates."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtri, stdtrit

from cache_tool.tables import Row

MOST_GROUPS = 200  # Of the jackknife, whose time is then linear in the images.
_UPPER = 0.975
_UNSEEN = 0.5  # The squared deviation that a share is credited with beyond its images', which may all agree by luck.


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval.

    ``influence`` is how far each image moves the value, so its squares sum to about the value's variance. ``unseen``
    is variance that no image shows, and that pairing therefore cannot cancel.
    """

    value: float
    low: float
    high: float
    influence: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False, compare=False)
    unseen: float = field(default=0, repr=False)

    def columns(self, name: str, bare: bool = False) -> Row:
        """``name``, ``name_low`` and ``name_high`` for a row. With ``bare``, the last two are ``low`` and ``high``."""
        prefix = "" if bare else f"{name}_"
        return {name: float(self.value), f"{prefix}low": float(self.low), f"{prefix}high": float(self.high)}

    def clipped(self, least: float, most: float) -> "Estimate":
        value, low, high = (min(max(end, least), most) for end in (self.value, self.low, self.high))
        return replace(self, value=value, low=low, high=high)

    def scaled(self, factor: float, offset: float = 0) -> "Estimate":
        """The estimate of ``factor * value + offset``."""
        low, high = sorted(factor * end + offset for end in (self.low, self.high))
        return Estimate(factor * self.value + offset, low, high, factor * self.influence, factor**2 * self.unseen)


def columns(estimate: Estimate | None, name: str, bare: bool = False) -> Row:
    """An estimate's columns, which are null if there is none."""
    return estimate.columns(name, bare) if estimate else dict.fromkeys(Estimate(0, 0, 0).columns(name, bare))


def student(value: float, variance: float, degrees: float) -> Estimate:
    """Student's interval, from the variance of the value itself and its degrees of freedom."""
    arm = float(stdtrit(degrees, _UPPER)) * math.sqrt(variance)
    return Estimate(float(value), float(value - arm), float(value + arm))


def wilson(value: float, influence: np.ndarray, images: float | None = None) -> Estimate:
    """Wilson's interval on a share, for the number of coin tosses that would vary as much as it does.

    It is Wilson's own for images that are each right or wrong, narrower for graded ones, and never a point.
    ``images`` is how many count towards the share, if not all do.
    """
    value, images = min(max(float(value), 0), 1), images or len(influence)
    unseen = _UNSEEN / images**2
    tosses = images * (value * (1 - value) / images + unseen) / (influence @ influence + unseen)
    pull = ndtri(_UPPER) ** 2 / tosses
    middle, arm = (value + pull / 2) / (1 + pull), math.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    low, high = float(max(0, min(value, middle - arm))), float(min(1, max(value, middle + arm)))
    return Estimate(value, low, high, influence, unseen)


def share(values: np.ndarray) -> Estimate:
    """The mean of (images,) values from 0 to 1, such as each image's share of right answers."""
    values = np.asarray(values, float)
    return wilson(values.mean(), (values - values.mean()) / len(values))


def jackknife(
    statistic: Callable[[np.ndarray], np.ndarray], images: int, correct_bias: bool = False
) -> Estimate | None:
    """Student's interval on any smooth statistic, from leaving out each image, or each of 200 groups, in turn.

    ``statistic`` takes (samples, images) weights, whose rows sum to 1, and gives (samples,) values, with NaN where it
    is undefined. The result is None if it is undefined for all images together, or for nearly every sample.
    """
    if images < 2:
        return None
    count = min(images, MOST_GROUPS)
    groups = np.random.default_rng(0).permutation(images) % count  # Images often come in order of class.
    kept = groups != np.arange(-1, count)[:, None]  # The first sample leaves out nothing.
    with np.errstate(invalid="ignore", divide="ignore"):
        values = np.asarray(statistic(kept / kept.sum(1, keepdims=True)), float)
    value, without, defined = values[0], values[1:], np.isfinite(values[1:])
    if not np.isfinite(value) or defined.sum() < 2:
        return None
    mean = without[defined].mean()
    moves = np.where(defined, mean - without, 0) * math.sqrt((count - 1) / count)
    estimate = student(value - correct_bias * (count - 1) * (mean - value), float(moves @ moves), count - 1)
    return replace(estimate, influence=(moves / np.sqrt(np.bincount(groups)))[groups])


def resamples(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, size): how often each of ``size`` things is drawn in each of ``count`` bootstrap samples."""
    return rng.multinomial(size, np.full(size, 1 / size), count)


def difference(first: Estimate, second: Estimate, paired: bool = False) -> Estimate:
    """``first`` minus ``second``, by the method of variance estimates recovery (MOVER; Zou and Donner, 2008).

    ``paired`` says that both are of the same images in the same order, so that what they share cancels.
    """
    influence, correlation = np.concatenate([first.influence, -second.influence]), 0.0
    if paired:
        influence = first.influence - second.influence
        spread = math.sqrt(math.prod(side.influence @ side.influence + side.unseen for side in (first, second)))
        correlation = first.influence @ second.influence / spread if spread else 0

    def joined(a: float, b: float) -> float:
        return math.sqrt(max(0, a * a + b * b - 2 * correlation * a * b))

    value = first.value - second.value
    down = joined(first.value - first.low, second.high - second.value)
    up = joined(first.high - first.value, second.value - second.low)
    return Estimate(value, value - down, value + up, influence, first.unseen + second.unseen)


def over_seeds(estimate: Estimate, values: np.ndarray) -> Estimate:
    """Widen an interval over images on the mean of (seeds, images) values by the variation between the seeds.

    A few seeds are too few to resample, so they get Student's interval, and the two widths add as squares.
    """
    seeds, by_seed = len(values), values.mean(1)
    if seeds < 2:
        return estimate
    # What one seed does to one image is in both widths, and is counted with the seeds.
    noise = (values - by_seed[:, None]).var(0, ddof=1).mean() / seeds
    of_images = np.clip(1 - noise / max(values.mean(0).var(), 1e-12), 0, 1)
    of_seeds = student(0, by_seed.var(ddof=1) / seeds, seeds - 1).high
    down, up = (
        max(arm, math.sqrt(of_images * arm**2 + of_seeds**2))  # A few seeds may agree by luck.
        for arm in (estimate.value - estimate.low, estimate.high - estimate.value)
    )
    return replace(estimate, low=estimate.value - down, high=estimate.value + up)
