"""Each test image's deepest MIRC level."""

from collections.abc import Sequence

import numpy as np

from analysis.methods.mirc.searcher import Searcher
from cache_tool.images.images import Images
from cache_tool.tables import Row


def sample_order(test: Images) -> list[int]:
    """The test rows in a seeded order, of which any start has the classes in proportion."""
    shuffled = np.random.default_rng(0).permutation(len(test))
    labels, rank = np.array(test.labels)[shuffled], np.empty(len(test))
    for label in np.unique(labels):
        members = labels == label
        rank[members] = np.arange(members.sum()) / members.sum()
    return shuffled[np.argsort(rank, kind="stable")].tolist()


def deepest_levels(searcher: Searcher, images: Images, rows: Sequence[int]) -> list[Row]:
    """For the images of these test rows: the level, or None if misclassified, and the class of its blank."""
    pixels, labels = images.crops(searcher.model.preprocessing), list(map(searcher.model.classes.index, images.labels))
    searches = searcher.leaves(pixels, labels, images.paths, every_leaf=False)
    blanks = searcher.blank_logits(pixels).argmax(1).tolist()
    return [
        {
            "row": row,
            "label": label,
            "level": leaves[0].level if leaves else None,
            "boxes": leaves.boxes,
            "blank": blank,
        }
        for row, label, leaves, blank in zip(rows, labels, searches, blanks, strict=True)
    ]
