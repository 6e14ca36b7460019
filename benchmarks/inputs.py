"""The benchmarks' datasets and workspaces, made once in a folder and kept between runs."""

import io
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.harness import Timing, command, watch
from cache_tool.images.listing import subfolders

RESNET = {"backbone": "timm:resnet50.a1_in1k", "layer": "layer3"}
# Barely trained weights amplify rounding, and would send extraction back to float32.
TRAINED = ("--epochs", 5, "--batch", 16, "--learning-rate", 0.03, "--views", 1)


def sketch(rng, label, side=256):
    image = Image.new("L", (side, side), 255)
    turn = np.linspace(0, 2 * np.pi, 40)
    radius = side / 4 * (1 + 0.4 * np.sin((2 + label % 7) * turn)) + rng.normal(0, 2, 40)
    points = side / 2 + rng.normal(0, 12, 2) + np.stack([radius * np.cos(turn), radius * np.sin(turn)], 1)
    ImageDraw.Draw(image).line(points.ravel().tolist(), 0, 3)
    return image


def photo(rng, label, size=(320, 256)):
    """Noise at several scales, whose spectrum falls as a photograph's does."""
    layers = (Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)).resize(size, 3) for n in (4, 16, 64, 256))
    weights = (0.5, 0.25 + 0.01 * (label % 5), 0.13, 0.07)
    return Image.fromarray(
        sum(np.asarray(a) * np.float32(w) for a, w in zip(layers, weights, strict=True)).astype("u1")
    )


class Inputs:
    def __init__(self, folder, sketches=None, photos=None, thingsvision=None):
        self.thingsvision = thingsvision
        self.folder, self._given = Path(folder).resolve(), {"sketches": sketches, "photos": photos}

    def _made(self, name, fill):
        path = self.folder / name
        if not path.exists():
            draft = path.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            fill(draft)
            draft.rename(path)
        return path

    def images(self, kind, count, classes=8):
        """``count`` sketches or photos in class folders: the user's if given, or else drawn ones."""

        def fill(path):
            rng, given = np.random.default_rng(0), self._given[kind]
            real = [sorted(folder.iterdir()) for folder in subfolders(Path(given))] if given else None
            for number in range(count):
                label = number % classes
                (path / f"c{label:04}").mkdir(exist_ok=True)
                target = path / f"c{label:04}" / f"{number:06}"
                if real:
                    file = real[label % len(real)][number // classes + label // len(real) * -(-count // classes)]
                    shutil.copy(file, target.with_suffix(file.suffix))
                elif kind == "sketches":
                    sketch(rng, label).save(target.with_suffix(".png"))
                else:
                    photo(rng, label).save(target.with_suffix(".jpg"), quality=90)

        return self._made(f"{kind}-{count}-{classes}", fill)

    def tiny_files(self, count, classes=10):
        def fill(path):
            rng = np.random.default_rng(0)
            for label in range(classes):
                (path / f"c{label:04}").mkdir()
            for number in range(count):
                pixels = rng.integers(0, 256, (32, 32, 3), np.uint8)
                Image.fromarray(pixels).save(path / f"c{number % classes:04}/{number:06}.jpg")

        return self._made(f"tiny-{count}-{classes}", fill)

    def megapixels(self, count=96):
        def fill(path):
            content = io.BytesIO()
            photo(np.random.default_rng(0), 0, (3000, 2000)).save(content, "JPEG", quality=92)
            base = Image.open(content)
            for number in range(count):
                (path / f"c{number % 2}").mkdir(exist_ok=True)
                base.crop((number, 0, 2900 + number, 2000)).save(path / f"c{number % 2}/{number}.jpg", quality=92)

        return self._made("megapixels", fill)

    def workspace(self, name, images, *recipe, then=(), fresh=False):
        """A workspace with the dataset ``d``, after the commands in ``then``."""
        path = self.folder / f"workspace-{name}"
        if fresh:
            shutil.rmtree(path, ignore_errors=True)
        command(path, "data", "add", "d", images, *recipe)
        for words in then:
            command(path, *words, "--dataset", "d")
        return path

    def paper(self, erf, kind="sketches"):
        """1,280 images at paper size, and a workspace with a base trained on them and its cache."""
        images = self.images(kind, 1280)
        return images, self.workspace(kind, images, *TRAINED, then=[("extract", "--erf", erf)])

    def small(self):
        images = self.images("sketches", 1500, 15)
        return self.workspace("small", images, "--preset", "small", then=[("train", "--erf", 11)])

    def peer(self, task, images, count, amount):
        """thingsvision's timing by its name, if a Python that has it was given."""
        if not self.thingsvision:
            return {}
        timing = watch([self.thingsvision, "-m", "benchmarks.peer", task, images, count])
        return {"thingsvision": Timing(float(timing.extra["stdout"].splitlines()[-1]), timing.peak, amount)}


def clear(workspace, *kinds):
    for kind in kinds:
        shutil.rmtree(Path(workspace) / kind, ignore_errors=True)
