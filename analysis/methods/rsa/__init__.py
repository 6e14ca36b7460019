"""Representational similarity analysis (sections 2.4 and 3.3 of the paper)."""

METHODS = ("pearson", "spearman", "cka")
READINGS = {  # The options that settle how a reference is read.
    "subjects": ("auto", "all", "none", "unnamed"),
    "values": ("auto", "dissimilarities", "similarities"),
    "numbers": ("auto", "names", "places"),
}
MAP, GAP, SOFTMAX = "map", "gap", "softmax"
POOLED = (GAP, SOFTMAX)
STIMULI = "stimuli.json"
MAX_STIMULI = 10_000
