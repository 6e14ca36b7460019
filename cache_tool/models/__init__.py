"""A model is a network, its preprocessing and its read-out. One loop runs any of them over images."""
