"""Listing, removing, pruning and repairing what a workspace holds."""
