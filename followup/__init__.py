"""Permutations, follow-up networks, and the ablations that compare them."""

from cache_tool.lazy import exports

__all__, __getattr__ = exports(
    __name__,
    {
        "commands": ["ablate", "train_followup"],
        "loading": ["load"],
        "networks": ["FollowUpNet"],
        "permutations": ["permutation"],
    },
)
