"""Representational similarity analysis (sections 2.4 and 3.3 of the paper)."""

METHODS = ("pearson", "spearman", "cka")
STIMULI = "stimuli.json"
MAX_STIMULI = 10_000
