"""The 16 categories of the shape tests, each with its ImageNet classes, as Geirhos et al. (2018) define them."""

from typing import TYPE_CHECKING

from cache_tool.errors import InputError

if TYPE_CHECKING:
    from cache_tool.models.model import Model

_RANGES = {
    "airplane": "404",
    "bear": "294-297",
    "bicycle": "444 671",
    "bird": "8 10-16 18-20 22-24 80-83 87-96 98-100 127-133 135-145",
    "boat": "472 554 625 814 914",
    "bottle": "440 720 737 898-899 901 907",
    "car": "436 511 817",
    "cat": "281-286",
    "chair": "423 559 765 857",
    "clock": "409 530 892",
    "dog": "152-191 193-203 205-226 228-241 243-250 252-257 259 261-263 265-268",
    "elephant": "385-386",
    "keyboard": "508 878",
    "knife": "499",
    "oven": "766",
    "truck": "555 569 656 675 717 734 864 867",
}
CATEGORIES = list(_RANGES)
LABELS = tuple(
    tuple(n for run in runs.split() for n in range(int(run.split("-")[0]), int(run.split("-")[-1]) + 1))
    for runs in _RANGES.values()
)
CONFLICT = "cue-conflict"
HUMANS = "humans"


def observer(model: "Model") -> "Model":
    """The model as it takes the tests: it decides among the 16 categories, or has no read-out if it cannot.

    The members are WordNet IDs, so that no output is taken for one of ImageNet's classes by its number alone.
    """
    from cache_tool.models.classes import imagenet

    members = [tuple(imagenet().synonyms[label][0] for label in labels) for labels in LABELS]
    try:
        model = model.deciding(categories=dict(zip(CATEGORIES, members, strict=True)))
    except InputError:
        _ = model.readout  # A read-out that is at fault, and not just of other classes, is refused here.
        model = model.changed(readout=None)
    return model.changed(preprocessing=model.preprocessing.uncropped)  # As in the published figures.
