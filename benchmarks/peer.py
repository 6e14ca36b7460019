"""thingsvision, as its manual uses it. It pins an old torch, so another environment's Python runs this file.

Usage: PYTHON -m benchmarks.peer extract|rsa IMAGES COUNT. It prints the seconds taken, start-up aside.
The other tasks take the arguments of benchmarks.scripts, and are timed from outside.
"""

import sys
import tempfile
import time

import numpy as np
from thingsvision import get_extractor, get_extractor_from_model
from thingsvision.core.rsa import compute_rdm
from thingsvision.utils.data import DataLoader, ImageDataset
from thingsvision.utils.storing import save_features

from benchmarks.textbook import textbook_base


def batches_of(extractor, images, out):
    return DataLoader(ImageDataset(images, out, backend="pt", transforms=extractor.get_transformations()), 32, "pt")


def features(images, name, layers):
    """Each batch is pooled as it comes, as the maps of all images would not fit in memory."""
    extractor, kept = get_extractor(name, source="timm", device="cpu", pretrained=True), []
    with tempfile.TemporaryDirectory() as out:
        with extractor.batch_extraction(module_names=layers.split(","), output_type="tensor") as opened:
            for batch in batches_of(extractor, images, out):
                maps = opened.extract_batch(batch, flatten_acts=False)
                kept.append(np.hstack([own.mean((2, 3)).numpy() for own in maps.values()]))
        save_features(np.concatenate(kept), out, "npy")


def rdms(images, name, layers, output):
    extractor = get_extractor(name, source="timm", device="cpu", pretrained=True)
    with tempfile.TemporaryDirectory() as out:
        batches = batches_of(extractor, images, out)
        maps = extractor.extract_features(batches, module_names=layers.split(","), flatten_acts=True)
    np.savez(output, **{layer: compute_rdm(maps.pop(layer), method="correlation") for layer in list(maps)})


def main(task, images, count):
    if task == "extract":
        extractor = get_extractor(model_name="resnet50", source="timm", device="cpu", pretrained=True)
    else:
        extractor = get_extractor_from_model(textbook_base(11, 50).eval(), device="cpu", backend="pt")
    with tempfile.TemporaryDirectory() as out:
        dataset = ImageDataset(images, out, backend="pt", transforms=extractor.get_transformations())
        dataset.samples = dataset.samples[: int(count)]
        batches = DataLoader(dataset, batch_size=32, backend="pt")
        start = time.perf_counter()
        if task == "extract":
            save_features(extractor.extract_features(batches, module_name="layer3"), out, "npy")
        else:
            # A few layers a pass: all of them, and thingsvision's copies, do not fit in 24 GB.
            for layers in (["3"], ["4"], ["5", "6", "7"], ["8", "9", "10"], ["11", "12", "14", "15"]):
                features = extractor.extract_features(batches, module_names=layers, flatten_acts=True)
                while features:
                    compute_rdm(features.popitem()[1], method="correlation")
        print(time.perf_counter() - start)


if __name__ == "__main__":
    if sys.argv[1] in ("extract", "rsa"):
        main(*sys.argv[1:])
    else:
        globals()[sys.argv[1]](*sys.argv[2:])
