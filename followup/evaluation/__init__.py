"""Trained networks on other images."""
