"""RDMs, RSA and MIRCs."""

import csv

import numpy as np

import cache_tool
from benchmarks.harness import command, measure
from benchmarks.inputs import clear
from cache_tool.images.images import centre
from cache_tool.recipe import PRESETS
from cache_tool.system.store import ArrayReader


def rdms(inputs):
    """analysis.rdm and analysis.compare."""
    for rows, features in ((400, 200_704), (92, 1024), (3000, 25_088)):
        size = {"rows": rows, "features": features}
        against = {
            tool: measure("similarity.rdm", tool=tool, repeats=n, **size)
            for tool, n in (("np.corrcoef", 5), ("rsatoolbox", 1))[: 1 + (rows < 1000)]
        }
        ours = measure("similarity.rdm", tool="ours", **size)
        yield f"`rdm`, {rows:,} x {features:,}", ours, against, f"error {ours.extra['error']:.0e}"
    against = {"rsatoolbox": measure("similarity.compare", tool="rsatoolbox", repeats=1)}
    yield "`compare`, Spearman with a bootstrap", measure("similarity.compare", tool="ours"), against, ""


def rsa(inputs):
    """The paper's RSA: five bases and 400 images at 224 px. The plain script needs 20 GB of memory."""
    images, table = inputs.images("sketches", 450, 50), inputs.folder / "rsa.csv"
    with table.open("w") as file:
        rows = [(path, path.parent.name, "train" if int(path.stem) < 50 else "test") for path in images.glob("*/*")]
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    erfs = [11, 23, 47, 95, 227]
    workspace = inputs.workspace("rsa", table, "--epochs", 1, then=[("train", "--erf", ",".join(map(str, erfs)))])
    timings = []
    for workers in (2, 1):
        clear(workspace, "rdms", "rsa")
        timings.append(
            command(workspace, "rsa", "--dataset", "d", "--no-followups", "--workers", workers, cores=workers)
        )
    yield "`rsa`, five bases, two one-thread workers", timings[0], {"one worker": timings[1]}, ""
    clear(workspace, "rdms", "rsa")
    ours = command(workspace, "rsa", "--dataset", "d", "--no-followups", "--erf", 11)
    plain = measure("baselines.hooks_and_corrcoef", repeats=1, warm=False, images=images, count=400, erfs=[11])
    against = {"plain script": plain} | inputs.peer("rsa", images, 400, 1)
    peaks = ", ".join(f"{name} {timing.peak / 1e9:.1f} GB" for name, timing in against.items())
    yield "`rsa`, ERF11 alone", ours, against, f"peak memory: {peaks}"


def mirc(inputs):
    """Deepest levels of sketches for ERF11 at small size. The fall-back class would take the recursion hours."""
    path, timings = inputs.small(), []
    for limit in (30, 300):
        clear(path, "depths", "mircs")
        timings.append(command(path, "mirc", "--dataset", "d", "--erf", 11, "--models", "base", "--limit", limit))
    workspace = cache_tool.Workspace(path)
    base, (images,) = cache_tool.train(workspace, "d").path, workspace.folders("images")
    (depths,) = (cache_tool.Artifact.open(folder) for folder in workspace.folders("depths"))
    searched, crops = depths.read_json("levels.json"), path / "crops.npz"
    usual = [row["row"] for row in searched if row["label"] != depths.summary["fallback"]][:50]
    shallow = [row["row"] for row in searched if row["level"] != 10]
    for name, rows in (("without the fall-back class", usual), ("without any image that reaches level 10", shallow)):
        pixels = centre(ArrayReader(images, "test/pixels")[np.array(rows)], PRESETS["small"].preprocessing)
        np.savez(crops, pixels=pixels, labels=ArrayReader(images, "test/labels")[...][rows])
        ours = measure("ours.mirc_levels", repeats=3, base=base, crops=crops)
        theirs = measure("baselines.mirc_recursion", repeats=1, warm=False, base=base, crops=crops, erf=11, width=0.25)
        same = sum(a == b for a, b in zip(ours.extra["levels"], theirs.extra["levels"], strict=True))
        yield f"MIRC histogram, {name}", ours, {"recursion": theirs}, f"{same} of {len(rows)} levels equal"
    ours = measure("ours.find_mircs", repeats=1, base=base, crops=crops)
    yield "`find_mircs`, the same images one at a time", ours, {"recursion": theirs}, ""
    yield "`mirc`, 300 images", timings[1], {}, f"{timings[1].peak / timings[0].peak:.2f}x the memory of 30"
