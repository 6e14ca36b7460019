"""``reliance`` for each class of images. Its intervals take the set's centre and shares of answers as given."""

from collections import defaultdict

import numpy as np

from analysis.methods.reliance.rows import Run
from cache_tool.results.intervals import Estimate, columns, share, student
from cache_tool.tables import Row

FALLBACK_FACTOR, FALLBACK_GAIN = 1.5, 0.05  # How much commoner a change must make an answer: as a ratio, and a share.


def _cosines(intact: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """Each image's similarity, over the repeats."""
    centre = intact.mean(0, dtype=float).astype(intact.dtype)
    before, after = intact - centre, changed - centre
    lengths = np.linalg.norm(before, axis=-1) * np.linalg.norm(after, axis=-1)
    cosines = np.einsum("nd,rnd->rn", before, after) / np.maximum(lengths, 1e-30)
    return np.where((changed == intact).all(-1), 1, cosines).mean(0)


def _answers(intact: np.ndarray, changed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's part in the kappa of its intact answer against all others, and whether that is a fall-back answer.

    Over the images that have one answer, the first averages to that answer's kappa. An answer that changed images of
    other classes fall back on has a low one, though its own images all keep it.
    """
    size = max(intact.max(), changed.max()) + 1
    before, after = (np.bincount(given.ravel(), minlength=size)[intact] / given.size for given in (intact, changed))
    with np.errstate(invalid="ignore"):
        parts = 2 * ((changed == intact).mean(0) - after) / (1 + after / before - 2 * after)
    return parts, (after >= FALLBACK_FACTOR * before) & (after >= before + FALLBACK_GAIN)


def _mean(values: np.ndarray) -> Estimate | None:
    if len(values) < 2 or not np.isfinite(values).all():
        return None
    return student(values.mean(), values.var(ddof=1) / len(values), len(values) - 1).clipped(-1, 1)


def _kappa(parts: np.ndarray) -> Estimate | None:
    """The mean, with a floor under its variance, because a few images may all behave alike by luck."""
    if (estimate := _mean(parts)) is None:
        return None
    count = len(parts)
    return student(estimate.value, parts.var(ddof=1) / count + 2 / count**2, count - 1).clipped(-1, 1)


def class_rows(run: Run) -> list[Row]:
    """A row for each class and measured change. ``images`` counts the class's images, and ``set`` names their set."""
    members = defaultdict[str, list[int]](list)
    for row, label in enumerate(run.labels):
        members[label].append(row)
    members.pop("", None)
    rows, (truth, _) = [], run.truth
    for whole, _, passes in (scored for scored in run.scored if members and scored.ran):
        about = {"source": run.source, "set": run.images.name}
        about |= {name: whole[name] for name in ("layer", "grid", "change", "readout", "note")}
        cosines = None if whole["similarity"] is None else _cosines(run.embeddings, run.read("embeddings", passes))
        if run.decisions is not None:
            changed = run.read("decisions", passes)
            same, right = ((changed == goal).mean(0) for goal in (run.decisions, truth))
            parts, fallen_on = _answers(run.decisions, changed)
        for label, chosen in sorted(members.items()):
            estimates = {"similarity": None if cosines is None else _mean(cosines[chosen])}
            estimates |= dict.fromkeys(["agreement", "kappa", "accuracy"])
            line = about | {"class": label, "images": len(chosen), "fallback": None}
            if run.decisions is not None:
                estimates |= {"agreement": share(same[chosen]), "kappa": _kappa(parts[chosen])}
                estimates["accuracy"] = share(right[chosen]) if truth[chosen[0]] >= 0 else None
                line["fallback"] = bool(fallen_on[chosen].mean() > 0.5)
            rows.append(line | {k: v for name, value in estimates.items() for k, v in columns(value, name).items()})
    return rows
