"""Class sensitivity, RSA, MIRCs, the whole study and its report."""

from cache_tool.lazy import exports

__all__, __getattr__ = exports(
    __name__,
    {
        "commands": ["classes", "mirc", "rsa"],
        "crops.finding": ["find_mircs"],
        "crops.search": ["Mirc"],
        "demonstration": ["demo"],
        "reporting.page": ["report"],
        "similarity.comparing": ["compare", "noise_ceiling"],
        "similarity.distances": ["rdm"],
        "studies": ["study"],
    },
)
