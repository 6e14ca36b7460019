"""Large and numerous inputs."""

import shutil
import sys

from benchmarks.harness import command, measure, watch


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
    options = {"workspace": inputs.paper(11)[1], "repeats": 3}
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
            "import sys, cache_tool; from cache_tool.experiments.request import Request;"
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
