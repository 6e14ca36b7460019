"""Class sensitivity, RSA, MIRCs, the whole study and its report."""

from cache_tool.lazy import exports

__all__, __getattr__ = exports(
    __name__,
    {
        "commands": ["classes", "mirc", "rsa"],
        "crops.search": ["Mirc", "find_mircs"],
        "demonstration": ["demo"],
        "reporting.page": ["report"],
        "similarity.comparing": ["compare", "noise_ceiling"],
        "similarity.distances": ["rdm"],
        "studies": ["study"],
    },
)
