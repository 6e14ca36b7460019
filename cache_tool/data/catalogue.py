"""The datasets that are known by name."""

from typing import NamedTuple


class Archive(NamedTuple):
    """A download. ``md5`` is the publisher's checksum; without one, the size and the archive's CRCs vouch."""

    url: str
    md5: str = ""
    size: int = 0


_FASHION = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"

FETCHABLE = {
    "animals": [Archive("https://cvml.ista.ac.at/AwA2/AwA2-data.zip", size=13_923_888_724)],
    "imagenette": [
        Archive("https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz", "3df6f0d01a2c9592104656642f5e78a3")
    ],
    "cifar10": [Archive("https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a")],
    "cifar100": [
        Archive("https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85")
    ],
    "fashion-mnist": [
        Archive(f"{_FASHION}/train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        Archive(f"{_FASHION}/train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        Archive(f"{_FASHION}/t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        Archive(f"{_FASHION}/t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    ],
    "dtd": [
        Archive(
            "https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz", "fff73e5086ae6bdbea199a49dfb8a4c1"
        )
    ],
}

SHAPE_STIMULI = "shape-stimuli"
_COMMIT = "ccd0c01d42c0a8a834e90ec141e7f24fa915dc23"
# GitHub's archives have no lasting checksum, so the files that are used have one.
FETCHABLE[SHAPE_STIMULI] = [Archive(f"https://github.com/rgeirhos/texture-vs-shape/archive/{_COMMIT}.tar.gz")]
SHAPE_CONTENT = "954c1530d63a69ee"
SHAPE_TESTS = {  # The folders of each test's images and of its trials.
    "cue-conflict": ("stimuli/style-transfer-preprocessed-512", "raw-data/style-transfer-512-nomask-experiment"),
    "edges": ("stimuli/edges", "raw-data/edge-experiment"),
    "silhouettes": ("stimuli/filled-silhouettes", "raw-data/silhouette-filled-experiment"),
}
BY_HAND = {
    "sketchy": (
        "Sketchy must be downloaded by hand. Get rendered_256x256.7z, and the info archive for the official test "
        "split, from https://sketchy.eye.gatech.edu. Unpack both into one folder, then run "
        "`cachetool data add sketchy FOLDER`."
    ),
    "imagenet": (
        "ImageNet needs an account. Get Kaggle's ImageNet Object Localization Challenge, or the ILSVRC 2012 "
        "archives from https://image-net.org and let torchvision.datasets.ImageNet unpack them. Then run "
        "`cachetool data add imagenet FOLDER`."
    ),
}
