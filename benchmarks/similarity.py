"""RDMs and their comparison, by each tool. Nothing here imports torch."""

import numpy as np

import analysis
from benchmarks.harness import Work


def rdm(tool, rows, features):
    x = np.maximum(np.random.default_rng(0).standard_normal((rows, features), np.float32), 0)
    if tool == "rsatoolbox":
        from rsatoolbox.data import Dataset
        from rsatoolbox.rdm import calc_rdm

        return Work(lambda: calc_rdm(Dataset(x), "correlation"))
    if tool == "np.corrcoef":
        return Work(lambda: 1 - np.corrcoef(x))
    error = np.abs(analysis.rdm(x)[:40, :40] - (1 - np.corrcoef(x[:40]))).max()
    return Work(lambda: analysis.rdm(x), extra={"error": error})


def compare(tool, models=12, subjects=5, images=200, resamples=30):
    """Spearman scores of each model on each subject, with a bootstrap over images."""
    rng = np.random.default_rng(0)
    stack = np.stack([analysis.rdm(rng.normal(size=(images, 20))) for _ in range(models + subjects)])
    if tool == "ours":
        return Work(lambda: analysis.compare(stack[:models], stack[models:], "spearman", resamples=resamples))
    import rsatoolbox

    ours, theirs = rsatoolbox.rdm.RDMs(stack[:models]), rsatoolbox.rdm.RDMs(stack[models:])

    def run():
        for _ in range(resamples):
            drawn = rng.integers(images, size=images)
            rsatoolbox.rdm.compare(*(rdms.subsample_pattern("index", drawn) for rdms in (ours, theirs)), "spearman")

    return Work(run)
