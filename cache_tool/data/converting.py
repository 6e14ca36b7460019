"""Downloads that are not class folders, rewritten as train/CLASS and test/CLASS.

Each converter takes the unpacked files, whose checksums have passed, and returns the new tree.
"""

import gzip
import pickle
import shutil
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from cache_tool.data.catalogue import SHAPE_CONTENT, SHAPE_STIMULI, SHAPE_TESTS
from cache_tool.errors import CachetoolError
from cache_tool.system.files import checksum, files_under, fingerprint

_FASHION = ("T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


def _save(folder: Path, images: np.ndarray, labels: Iterable[int], classes: Sequence[str], prefix: str = "") -> None:
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / classes[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / classes[label] / f"{prefix}{number:05}.png", compress_level=1)


def _cifar(inner: str, meta: str, prefix: str, batches: dict[str, str], unpacked: Path) -> Path:
    def read(name: str) -> dict:
        return pickle.loads((unpacked / inner / name).read_bytes(), encoding="latin1")

    classes = read(meta)[f"{prefix}label_names"]
    for name, split in batches.items():
        batch = read(name)
        images = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        _save(unpacked / "tree" / split, images, batch[f"{prefix}labels"], classes, f"{name}_")
    return unpacked / "tree"


def _fashion(unpacked: Path) -> Path:
    for name, split in (("train", "train"), ("t10k", "test")):
        images = gzip.decompress((unpacked / f"{name}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((unpacked / f"{name}-labels-idx1-ubyte.gz").read_bytes())[8:]
        _save(unpacked / "tree" / split, np.frombuffer(images, np.uint8).reshape(-1, 28, 28), labels, _FASHION)
    return unpacked / "tree"


def _dtd(unpacked: Path) -> Path:
    """The first of DTD's ten partitions, with its validation images in training."""
    for name, split in (("train1", "train"), ("val1", "train"), ("test1", "test")):
        for path in (unpacked / "dtd" / "labels" / f"{name}.txt").read_text().split():
            target = unpacked / "tree" / split / path
            target.parent.mkdir(parents=True, exist_ok=True)
            (unpacked / "dtd" / "images" / path).rename(target)
    return unpacked / "tree"


def _shape_stimuli(unpacked: Path) -> Path:
    """The three tests' images and trials, and their licence."""
    checkout, tree = next(unpacked.iterdir(), unpacked), unpacked / "tree"
    for name in ("DATASET_LICENSE", *(folder for pair in SHAPE_TESTS.values() for folder in pair)):
        if (checkout / name).exists():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (checkout / name).rename(tree / name)
    if fingerprint({file.relative_to(tree).as_posix(): checksum(file) for file in files_under(tree)}) != SHAPE_CONTENT:
        shutil.rmtree(unpacked.parent)
        raise CachetoolError(f"The download of {SHAPE_STIMULI} does not have the published files, and was deleted.")
    return tree


_CIFAR10 = {f"data_batch_{number}": "train" for number in range(1, 6)} | {"test_batch": "test"}
CONVERTERS: dict[str, Callable[[Path], Path]] = {
    "cifar10": partial(_cifar, "cifar-10-batches-py", "batches.meta", "", _CIFAR10),
    "cifar100": partial(_cifar, "cifar-100-python", "meta", "fine_", {"train": "train", "test": "test"}),
    "fashion-mnist": _fashion,
    "dtd": _dtd,
    SHAPE_STIMULI: _shape_stimuli,
}
