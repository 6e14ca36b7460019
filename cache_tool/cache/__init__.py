"""The cache of feature maps: writing it and reading it."""
