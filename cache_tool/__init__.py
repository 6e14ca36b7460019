"""Datasets, base networks, the workspace and the cache of feature maps."""

import sys

import lazy_loader

from cache_tool.version import VERSION as __version__  # noqa: F401

if sys.platform == "win32":
    raise SystemExit("cachetool needs Linux or macOS. On Windows, install it inside WSL, which also reaches the GPU.")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # Start-up never pays for torch.
