"""Minimal recognisable configurations (sections 2.5 and 3.4 of the paper)."""
