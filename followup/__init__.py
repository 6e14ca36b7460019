"""Permutations, follow-up networks, and the ablations that compare them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # Start-up never pays for torch.
