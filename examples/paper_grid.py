"""The paper's whole grid, for those who have its datasets and a GPU.

Usage: python examples/paper_grid.py --sketchy DIR --animals DIR --imagenet DIR [--workers GPUS] [--dry-run]
"""

import argparse
import logging

import analysis
import cache_tool

# Seeds, the share of test images searched for MIRCs, and the classes whose MIRCs are clustered.
GRID = {"sketchy": (5, 1, ["horse", "eyeglasses"]), "animals": (5, 1, []), "imagenet": (1, 1 / 3, [])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in GRID:
        parser.add_argument(f"--{name}", metavar="DIR")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--dry-run", action="store_true")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cachetool").setLevel(logging.INFO)

    workspace = cache_tool.Workspace()
    for name, (seeds, share, clustered) in GRID.items():
        if not getattr(options, name):
            continue
        preset = "imagenet" if name == "imagenet" else "paper"
        tests = cache_tool.add_data(workspace, name, getattr(options, name), preset=preset)["test"]
        erfs = [11, 23, 47, 95, 227] + ([] if name == "imagenet" else ["11-wide"])
        shared = {"workers": options.workers, "mirc_limit": round(share * tests), "dry_run": options.dry_run}
        for class_ in clustered or [None]:
            result = analysis.study(workspace, name, erf=erfs, seeds=seeds, class_=class_, **shared)
        print(name, result["path"] or f"needs about {result['seconds'] / 3600:.1f} h")


if __name__ == "__main__":  # Dask's workers import this file, so the guard is needed.
    main()
