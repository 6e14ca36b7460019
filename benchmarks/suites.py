"""The comparisons. A suite yields rows: the work, cachetool's timing, and each baseline's by name."""

import csv
import shutil
import statistics
import sys
from functools import cache

import numpy as np

import cache_tool
from benchmarks.harness import AVX2, COMMAND, Timing, command, measure, watch
from benchmarks.inputs import clear
from cache_tool.data.centres import centre_crops
from cache_tool.recipe import PRESETS
from cache_tool.store import ArrayReader

THREE = ["spatial", "pointwise", "scrambled"]
# Barely trained weights amplify rounding, and would send extraction back to float32.
TRAINED = ("--epochs", 5, "--batch", 16, "--learning-rate", 0.03, "--views", 1)
LITTLE_MEMORY = {"CACHETOOL_MEMORY_GB": "0.1"}
RESNET = {"backbone": "timm:resnet50.a1_in1k", "layer": "layer3"}


@cache
def _matmul(avx2):
    return measure("baselines.matmul", repeats=9, environment=AVX2 if avx2 else None).rate


def _share(timing, avx2=False):
    return f"{timing.rate * timing.extra['macs'] / _matmul(avx2):.0%} of {2 * _matmul(avx2) / 1e9:.0f} GFLOP/s"


def _paper(inputs, erf, kind="sketches"):
    """1,280 images at paper size, and a base trained on them, with its cache."""
    images = inputs.images(kind, 1280)
    return images, inputs.workspace(kind, images, *TRAINED, then=[("extract", "--erf", erf)])


def _fidelity(timing):
    ratio = timing.extra["float32_bytes"] / timing.extra["bytes"]
    return f"{timing.extra['precision']['error']:.2%} error, {ratio:.1f}x smaller than float32"


def _extraction(**options):
    """The loop's rate, writing included. The call's fixed cost would weigh too much on so few images."""
    whole = measure("ours.extract", **options)
    loop = Timing(whole.amount / statistics.median(whole.extra["rates"]), whole.peak, whole.amount)
    return loop, f"{_fidelity(whole)}; {whole.seconds - loop.seconds:.1f} s more for the whole call"


def _peer(inputs, task, images, count, amount):
    if not inputs.thingsvision:
        return {}
    timing = watch([inputs.thingsvision, "-m", "benchmarks.peer", task, images, count])
    return {"thingsvision": Timing(float(timing.extra["stdout"].splitlines()[-1]), timing.peak, amount)}


def _baselines(task, erf, images, repeats, environment=None, stock=16, **more):
    options = {"task": task, "erf": erf, "images": images, "environment": environment} | more
    tuned = measure("baselines.tuned", repeats=repeats, count=32 if task in ("train", "extract") else 64, **options)
    return {"tuned": tuned, "stock": measure("baselines.stock", repeats=1, warm=False, count=stock, **options)}


def _main_job(inputs, erf, kind, repeats, environment=None):
    images, workspace = _paper(inputs, erf, kind)
    name, common = f"ERF{erf}, {kind}" + ", AVX2" * bool(environment), {"repeats": repeats, "environment": environment}
    few = inputs.workspace(f"few-{kind}", inputs.images(kind, 80), "--epochs", 1, then=[("train", "--erf", 11)])
    ours = measure("ours.base_epoch", workspace=few, erf=erf, warm=4, **common)  # Until the heap stops growing.
    against = _baselines("train", erf, images, **common)
    yield f"Base training, {name}", ours, against, _share(ours, bool(environment)) if kind == "photos" else ""
    ours, note = _extraction(workspace=workspace, erf=erf, warm=False, **common)
    yield f"Extraction, {name}", ours, _baselines("extract", erf, images, **common), note
    options = {"workspace": workspace, "erf": erf, "conditions": ["spatial"]}
    ours = measure("ours.followup_epoch", **options, **common)
    against = _baselines("spatial", erf, images, **common, stock=32)
    yield f"Follow-up epoch, {name}", ours, against, _share(ours, bool(environment))
    if erf == 11 and not environment:
        ours = measure("ours.followup_epoch", **options, environment=LITTLE_MEMORY)
        yield "The same, streamed", ours, against, _share(ours)
        ours = measure("ours.followup_epoch", **options, cold=True, environment=LITTLE_MEMORY)
        disk = ours.rate / measure("ours.disk", workspace=workspace).rate
        yield "The same, from a cold disk", ours, against, f"{_share(ours)}, {disk:.0%} of the disk's rate"


def main(inputs):
    """Base training, extraction and a follow-up epoch: ERF11 at paper size, medians of five."""
    for kind in ("sketches", "photos"):
        yield from _main_job(inputs, 11, kind, 5)


def wider(inputs):
    """The same for ERF47 and ERF227 on photos, once each."""
    for erf in (47, 227):
        yield from _main_job(inputs, erf, "photos", 1)


def avx2(inputs):
    """The same for ERF11 on photos, on a CPU restricted to AVX2 and float32."""
    yield from _main_job(inputs, 11, "photos", 1, AVX2)


def conditions(inputs):
    """The pointwise follow-up, and the three trained conditions together."""
    for name, ours, theirs in (
        ("Pointwise epoch", ["pointwise"], "pointwise"),
        ("Epoch of three conditions", THREE, "spatial+pointwise+spatial"),
    ):
        for kind in ("sketches", "photos"):
            images, workspace = _paper(inputs, 11, kind)
            timing = measure("ours.followup_epoch", repeats=1, workspace=workspace, erf=11, conditions=ours)
            against = {"tuned": measure("baselines.tuned", repeats=3, task=theirs, erf=11, images=images)}
            yield f"{name}, ERF11, {kind}", timing, against, _share(timing) if kind == "photos" else ""


def backbone(inputs):
    """resnet50's layer3, decoding and writing included. It downloads the weights."""
    images = inputs.images("photos", 640)
    ours = measure("ours.extract", repeats=3, workspace=inputs.workspace("backbone", images, "--views", 1), **RESNET)
    theirs = measure(
        "baselines.hook_loop", repeats=1, images=images, count=640, name="resnet50.a1_in1k", layer="layer3"
    )
    note = _fidelity(ours)
    yield "Extraction, resnet50 layer3", ours, {"hook loop": theirs} | _peer(inputs, "extract", images, 640, 640), note


def data(inputs):
    """Large photos, many files, many classes, and reading a cache from Python."""
    options = {"images": inputs.megapixels(), "count": 96, "repeats": 3}
    yield (
        "Adding and decoding 6-megapixel photos",
        measure("ours.decode", **options),
        {"stock": measure("baselines.decode", **options)},
        "",
    )
    workspace, images = inputs.folder / "workspace-many", inputs.tiny_files(100_000, 1000)
    shutil.rmtree(workspace, ignore_errors=True)
    for name in ("`data add`, 100,000 files in 1,000 classes", "The same again, unchanged"):
        yield name, command(workspace, "data", "add", "d", images), {}, ""
    recipe = ("--preset", "small", "--size", 32, "--epochs", 1)
    workspace = inputs.workspace("classes", inputs.tiny_files(5000, 1000), *recipe, fresh=True)
    timing = command(workspace, "study", "--dataset", "d", "--erf", "11,23", "--min-f1", 0)
    yield "`study`, two ERFs, 5,000 images of 32 px in 1,000 classes, one epoch", timing, {}, ""
    options = {"workspace": _paper(inputs, 11)[1], "repeats": 3}
    against = {"zarr": measure("ours.read_cache", reader="zarr", **options)}
    yield "`open_cache`, shuffled batches", measure("ours.read_cache", reader="ours", **options), against, ""


def scaling(inputs):
    """Time and peak memory at 2,000 and at 20,000 images with too little memory allowed to hold them."""
    found, limit = {}, {"CACHETOOL_MEMORY_GB": "0.02"}
    for count in (2000, 20_000):
        images, workspace = inputs.tiny_files(count, 100), inputs.folder / f"workspace-{count}"
        shutil.rmtree(workspace, ignore_errors=True)
        recipe = ("--preset", "small", "--epochs", 1, "--views", 2)
        decode = (
            "import sys, cache_tool; from cache_tool.request import Request;"
            "r = Request.of(cache_tool.Workspace(sys.argv[1]), 'd', [11]); r.build([r.trial.images])"
        )
        steps = {"`data add`": command(workspace, "data", "add", "d", images, *recipe)}
        steps["Decoding"] = watch([sys.executable, "-c", decode, workspace], limit)
        for name, words in (("`train`", ["train"]), ("`extract`", ["extract"]), ("`followup`, streamed", ["followup"])):
            steps[name] = command(workspace, *words, "--dataset", "d", environment=limit)
        steps["`verify`"] = command(workspace, "verify")
        found[count] = steps
    for name, large in found[20_000].items():
        small = found[2000][name]
        yield (
            f"{name}, 20,000 images",
            large,
            {},
            f"{large.seconds / small.seconds:.1f}x the time and {large.peak / small.peak:.2f}x the memory of 2,000",
        )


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
    against = {"plain script": plain} | _peer(inputs, "rsa", images, 400, 1)
    peaks = ", ".join(f"{name} {timing.peak / 1e9:.1f} GB" for name, timing in against.items())
    yield "`rsa`, ERF11 alone", ours, against, f"peak memory: {peaks}"


def _small(inputs):
    images = inputs.images("sketches", 1500, 15)
    return inputs.workspace("small", images, "--preset", "small", then=[("train", "--erf", 11)])


def mirc(inputs):
    """Deepest levels of sketches for ERF11 at small size. The fall-back class would take the recursion hours."""
    path, timings = _small(inputs), []
    for limit in (30, 300):
        clear(path, "depths", "mircs")
        timings.append(command(path, "mirc", "--dataset", "d", "--erf", 11, "--models", "base", "--limit", limit))
    workspace = cache_tool.Workspace(path)
    base, (images,) = cache_tool.train(workspace, "d").path, workspace.folders("images")
    (depths,) = (cache_tool.Artifact.open(folder) for folder in workspace.folders("depths"))
    searched, crops = depths.read_json("levels.json"), path / "crops.npz"
    usual = [row["row"] for row in searched if row["label"] != depths.summary["fallback"]][:100]
    shallow = [row["row"] for row in searched if row["level"] != 10]
    for name, rows in (("without the fall-back class", usual), ("without any image that reaches level 10", shallow)):
        pixels = centre_crops(images, rows, PRESETS["small"].preprocessing)
        np.savez(crops, pixels=pixels, labels=ArrayReader(images, "test/labels")[...][rows])
        ours = measure("ours.mirc_levels", repeats=3, base=base, crops=crops)
        theirs = measure("baselines.mirc_recursion", repeats=1, warm=False, base=base, crops=crops, erf=11, width=0.25)
        same = sum(a == b for a, b in zip(ours.extra["levels"], theirs.extra["levels"], strict=True))
        yield f"MIRC histogram, {name}", ours, {"recursion": theirs}, f"{same} of {len(rows)} levels equal"
    ours = measure("ours.find_mircs", repeats=1, base=base, crops=crops)
    yield "`find_mircs`, the same images one at a time", ours, {"recursion": theirs}, ""
    yield "`mirc`, 300 images", timings[1], {}, f"{timings[1].peak / timings[0].peak:.2f}x the memory of 30"


def commands(inputs):
    """Each command on 1,500 images at small size, start-up included: first, and when repeated."""
    path = _small(inputs)
    clear(
        path,
        "caches",
        "followups",
        "scrambles",
        "ablations",
        "classes",
        "rdms",
        "rsa",
        "depths",
        "clusters",
        "mircs",
        "curves",
    )

    def again(run):
        timings = [run() for _ in range(5)]
        return Timing(statistics.median(timing.seconds for timing in timings), timings[0].peak)

    yield "`--help`", again(lambda: watch([COMMAND, "--help"])), {}, ""
    one = ("--dataset", "d", "--erf", 11)
    for words in (
        ("extract", *one), ("followup", *one), ("ablate", *one), ("classes", *one), ("rsa", *one), ("mirc", *one),
        ("study", *one), ("report",), ("layers", "--backbone", RESNET["backbone"]), ("list",), ("data", "list"),
        ("verify",),
    ):  # fmt: skip
        first = command(path, *words)
        name = " ".join(words[: 1 + (words[0] == "data")])
        yield f"`{name}`", first, {}, f"{again(lambda words=words: command(path, *words)).seconds:.2f} s when repeated"
    timing = measure("ours.quick_functions", repeats=1, warm=False, workspace=path)
    name, seconds = max(timing.extra.items(), key=lambda item: item[1])
    yield (
        f"Python: {', '.join(timing.extra)}",
        timing,
        {},
        f"in all, with nothing to build; the slowest is {name}, {seconds:.2f} s",
    )
    yield "`remove`", command(path, "remove", next((path / "caches").iterdir()), "--yes"), {}, ""
    shutil.rmtree(inputs.folder / "workspace-demo", ignore_errors=True)
    yield "`demo`", command(inputs.folder / "workspace-demo", "demo"), {}, ""


SUITES = {
    suite.__name__: suite
    for suite in (main, conditions, wider, avx2, backbone, data, scaling, rdms, rsa, mirc, commands)
}
