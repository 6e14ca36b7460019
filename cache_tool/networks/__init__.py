"""The base networks, and the means to run any network fast."""
