"""Checks a CUDA device against the CPU, and times the main jobs on it. It downloads nothing."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import torch

import analysis
import cache_tool
import followup
from benchmarks import baselines, ours
from benchmarks.harness import Timing, Work, measure_here
from cache_tool.cache.routes import MapRoute
from cache_tool.images.images import centre
from cache_tool.networks.float32 import true_float32
from cache_tool.networks.freezing import relative_errors
from cache_tool.recipe import make_recipe
from cache_tool.system import hardware
from cache_tool.system.store import ArrayReader

ROUTES = [
    MapRoute("resident on the GPU", 0, True, 1.0, True),
    MapRoute("resident on the host", 0, True, 1.0),
    MapRoute("partly resident", 0, True, 0.5),
    MapRoute("streamed", 0, True),
    MapRoute("recomputed", 0, False),
]
# The cache takes about 2.5 GB, so that it fits on an 8 GB card. Barely trained weights would amplify rounding.
PAPER = {"size": 224, "width": 1.0, "views": 2, "epochs": 5, "batch": 16, "learning_rate": 0.03}


def main(inputs, output, count=1280, recipe=PAPER, repeats=3):
    """Returns a message if there is no usable device or a check has failed."""
    try:
        processor = hardware.processor("cuda")
    except cache_tool.CachetoolError as error:
        return str(error)
    start, images = time.perf_counter(), inputs.images("photos", count)
    workspace = cache_tool.Workspace(inputs.folder / "workspace-gpu")
    shutil.rmtree(workspace.path, ignore_errors=True)
    cache_tool.add_data(workspace, "d", images, **recipe)
    cache_tool.extract(workspace, "d", device="cuda")
    found = {"card": processor.label, "torch": torch.__version__, "cuda": torch.version.cuda, "cores": processor.cores}
    found |= {"images": count, "recipe": recipe, "checks": [], "timings": []}
    preprocessing, crops = make_recipe(**recipe).preprocessing, workspace.path / "crops.npz"
    test = cache_tool.open_cache(cache_tool.extract(workspace, "d")).test
    rows = np.unique(np.linspace(0, len(test) - 1, 8).astype(int))
    pixels = centre(ArrayReader(workspace.folders("images")[0], "test/pixels")[rows], preprocessing)
    np.savez(crops, pixels=pixels, labels=test.labels[rows])
    for name, error, bound in _checks(workspace, torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, test, rows):
        found["checks"].append({"check": name, "error": float(error), "bound": bound, "passed": bool(error <= bound)})
        print(f"{name}: error {float(error):.2g}, bound {bound:g}", flush=True)
    del test  # An open cache cannot be removed, and extraction is timed from nothing.
    for name, timing, against in _timings(workspace, images, count, recipe, crops, repeats):
        rates = {"per_second": timing.rate, "baseline_per_second": against.rate}
        found["timings"].append({"work": name, **rates, "ratio": timing.rate / against.rate})
        print(f"{name}: {timing.rate:.3g}/s, {timing.rate / against.rate:.2f}x the baseline", flush=True)
    Path(output).write_text(json.dumps(found | {"seconds": time.perf_counter() - start}, indent=1))
    print(f"{processor.label}: results are in {output}")
    failed = [row["check"] for row in found["checks"] if not row["passed"]]
    return f"These checks failed: {', '.join(failed)}." if failed else None


def _checks(workspace, crops, test, rows):
    base = cache_tool.load_base(cache_tool.train(workspace, "d"))
    network = followup.train_followup(workspace, "d", epochs=2, device="cuda")
    model, labels = followup.load(network), torch.from_numpy(test.labels[rows])
    with torch.no_grad():
        maps, logits = base.forward_features(crops), model(crops)
    yield "Cached maps", relative_errors(torch.stack([test[row][0] for row in rows]), maps).max(), 0.01
    yield "RDM", np.abs(analysis.rdm(maps, device="cuda") - analysis.rdm(maps)).max(), 1e-5

    def gradient(device):
        head = model.followup.network.to(device).train()
        loss = torch.nn.functional.cross_entropy(head(maps.to(device)), labels.to(device))
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(head.parameters()))]).cpu()[None]

    with true_float32():
        with torch.no_grad():
            yield "A follow-up's logits", relative_errors(model.to("cuda")(crops.to("cuda")).cpu(), logits).max(), 1e-3
        yield "A follow-up's gradient", relative_errors(gradient("cuda"), gradient("cpu"))[0], 0.02
    label = int(base(crops[:1]).argmax())
    boxes = [{leaf.box for leaf in analysis.find_mircs(base.to(d), crops[0], label, levels=2)} for d in ("cpu", "cuda")]
    yield "MIRCs that differ, as a share", len(boxes[0] ^ boxes[1]) / len(boxes[0] | boxes[1]), 0.25


def _timings(workspace, images, count, recipe, crops, repeats):
    def timed(work):
        return measure_here(work, repeats)

    def tuned(task):
        sizes = {"count": min(count, 512), "size": recipe["size"], "width": recipe["width"]}
        return timed(baselines.tuned(task, 11, images, **sizes))

    path, recompute = workspace.path, tuned("spatial")
    yield "Base training", timed(ours.base_epoch(path, 11)), tuned("train")
    yield "Extraction", measure_here(ours.extract(path, erf=11), 1, 0), tuned("extract")
    for route in ROUTES:
        yield (
            f"Follow-up epoch, {route.name}",
            timed(ours.followup_epoch(path, 11, ["spatial"], route=route)),
            recompute,
        )
    sweep = timed(ours.followup_epoch(path, 11, ["spatial"] * 6, route=ROUTES[0]))
    yield "A resident sweep of six", sweep, Timing(6 * recompute.seconds, 0, recompute.amount)
    x = torch.rand(400, 4 * recipe["size"] ** 2, device="cuda")
    yield "`rdm`", timed(Work(lambda: analysis.rdm(x))), timed(Work(lambda: (1 - torch.corrcoef(x)).cpu()))
    base = workspace.folders("bases")[0]
    # A recursion to the last level could take hours on one image.
    recursion = baselines.mirc_recursion(base, crops, 11, recipe["width"], levels=3)
    yield "MIRC histogram to level 3", timed(ours.mirc_levels(base, crops, levels=3)), measure_here(recursion, 1, 0)
