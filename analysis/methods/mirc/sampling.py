"""Searching a test split: each image's deepest level, and k-means on a class's MIRCs (the paper's Figure A.3)."""

import numpy as np
from sklearn.cluster import KMeans

from analysis.methods.mirc.findings import leaf_row
from analysis.methods.mirc.search import Searcher, enlarge
from cache_tool.images.images import Images
from cache_tool.networks.devices import Shrinking, computing, to_images
from cache_tool.networks.positions import pool
from cache_tool.tables import Row

CLUSTERS, SHOWN = 5, 8


def sample_order(test: Images) -> list[int]:
    """The test rows in a seeded order, of which any start has the classes in proportion."""
    shuffled = np.random.default_rng(0).permutation(len(test))
    labels, rank = np.array(test.labels)[shuffled], np.empty(len(test))
    for label in np.unique(labels):
        members = labels == label
        rank[members] = np.arange(members.sum()) / members.sum()
    return shuffled[np.argsort(rank, kind="stable")].tolist()


def deepest_levels(searcher: Searcher, images: Images) -> list[Row]:
    """Each image's deepest level, which is None if it is misclassified, and the class of its blank."""
    pixels, searches = searcher.leaves(images, every_leaf=False)
    labels, blanks = map(searcher.model.classes.index, images.labels), searcher.blank_logits(pixels).argmax(1).tolist()
    return [
        {"label": label, "level": leaves[0].level if leaves else None, "boxes": leaves.boxes, "blank": blank}
        for label, leaves, blank in zip(labels, searches, blanks, strict=True)
    ]


def nearest_members(features: np.ndarray, owners: np.ndarray) -> list[tuple[int, list[int]]]:
    """For each cluster, largest first: its size, and its members nearest the centre, from distinct owners."""
    kmeans = KMeans(min(CLUSTERS, len(np.unique(features, axis=0))), n_init=4, random_state=0).fit(features)
    clusters = []
    for cluster, distances in enumerate(kmeans.transform(features).T):
        members = [int(place) for place in distances.argsort(kind="stable") if kmeans.labels_[place] == cluster]
        _, firsts = np.unique(owners[members], return_index=True)
        clusters.append((len(members), [members[place] for place in sorted(firsts)[:SHOWN]]))
    return sorted(clusters, key=lambda cluster: -cluster[0])


def cluster_class(searcher: Searcher, test: Images, label: int, most: int, max_boxes: int) -> Row:
    """The clusters in the ``most`` first test images of a class, for a source under its classifier."""
    model, name = searcher.model, searcher.model.classes[label]
    images = test.take([row for row in sample_order(test) if test.labels[row] == name][:most])
    pixels, searches = searcher.leaves(images, bound=max_boxes)
    mircs = [(place, leaf) for place, leaves in enumerate(searches) for leaf in leaves]
    rows: list[Row] = []
    if mircs:
        source = searcher.network.get_submodule("map")
        embed = Shrinking(lambda patches: pool(source(enlarge(patches, pixels.shape[1:3]))), searcher.batch)
        with computing(model.device) as device:
            wholes = to_images(pixels, device)
            features = embed([(wholes[place], leaf.box) for place, leaf in mircs]).cpu().numpy()
        for number, (size, members) in enumerate(nearest_members(features, np.array([m[0] for m in mircs])), 1):
            for place, leaf in (mircs[member] for member in members):
                about = {"cluster": number, "size": size, "image": images.paths[place]}
                rows.append(about | leaf_row(leaf) | {"truncated": searches[place].truncated})
    is_fallback = len(images) > 0 and 2 * searcher.blank_logits(pixels).argmax(1).tolist().count(label) > len(images)
    caption = f"{len(mircs):,} MIRCs of {name} from {sum(map(bool, searches))} test images, for the {model.name} base."
    if cut := sum(leaves.truncated for leaves in searches):
        caption += f" The search of {cut} images stopped at --max-boxes {max_boxes}."
    caption += " It is the fall-back class of most of these images, so its MIRCs mean nothing." * is_fallback
    return {"rows": rows, "mircs": len(mircs), "truncated_images": cut, "fallback": is_fallback, "caption": caption}
