"""rsatoolbox's scores, its tests over subjects and stimuli, and its figure, with as many resamples as ours.

Usage: python -m benchmarks.toolbox RDMS.npz SUBJECTS.npy
"""

import sys
import tempfile

import numpy as np
import rsatoolbox
from scipy.spatial.distance import squareform

if __name__ == "__main__":
    vectors = {name: squareform(rdm, checks=False) for name, rdm in np.load(sys.argv[1]).items()}
    models = [rsatoolbox.model.ModelFixed(name, vector) for name, vector in vectors.items()]
    subjects = rsatoolbox.rdm.RDMs(np.load(sys.argv[2]))
    result = rsatoolbox.inference.eval_bootstrap(models, subjects, method="spearman", N=300)
    with tempfile.TemporaryFile() as file:
        rsatoolbox.vis.plot_model_comparison(result, sort=False)[0].savefig(file)
