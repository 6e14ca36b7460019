"""What a class's MIRCs have in common: k-means on their pooled features (the paper's Figure A.3)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.cluster import KMeans

from analysis.methods.mirc import figures
from analysis.methods.mirc.levels import Loader, sample_order
from analysis.methods.mirc.search import enlarge
from cache_tool.artifacts.artifact import Summary
from cache_tool.artifacts.job import Job
from cache_tool.exhibits import exhibiting
from cache_tool.networks.devices import computing
from cache_tool.networks.positions import pool

CLUSTERS, SHOWN = 5, 8


def nearest_members(features: np.ndarray, owners: np.ndarray) -> list[tuple[int, list[int]]]:
    """For each cluster, largest first: its size, and its members nearest the centre, from distinct owners."""
    kmeans = KMeans(min(CLUSTERS, len(np.unique(features, axis=0))), n_init=4, random_state=0).fit(features)
    clusters = []
    for cluster, distances in enumerate(kmeans.transform(features).T):
        members = [int(place) for place in distances.argsort(kind="stable") if kmeans.labels_[place] == cluster]
        _, firsts = np.unique(owners[members], return_index=True)
        clusters.append((len(members), [members[place] for place in sorted(firsts)[:SHOWN]]))
    return sorted(clusters, key=lambda cluster: -cluster[0])


def cluster_class(
    source: str, load: Loader, test: dict[str, Any], crops: Callable[[list[int]], np.ndarray],
    class_: tuple[int, str], most: int, max_boxes: int, part: str, job: Job,
) -> Summary:  # fmt: skip
    """Of the ``most`` first images of a class in the ``test`` split, which is given by its label and name."""
    label, name = class_
    labels = np.array(test["labels"])
    order = sample_order(labels)
    rows = order[labels[order] == label][:most].tolist()
    pixels = crops(rows)
    with computing(job.device) as device:
        model = load(job, device)
        found = model.leaves(pixels, [label] * len(rows), bound=max_boxes)
        mircs = [(place, leaf) for place, leaves in enumerate(found) for leaf in leaves]
        images = list(model.images(pixels))
        patches = [(images[place], leaf.box) for place, leaf in mircs]
        batches = (
            enlarge(patches[n : n + model.batch], pixels.shape[1:3]) for n in range(0, len(patches), model.batch)
        )
        features = [pool(model.features(batch)).cpu() for batch in batches]
        is_fallback = bool(rows) and 2 * model.fallback(pixels).count(label) > len(rows)
    clusters = nearest_members(torch.cat(features).numpy(), np.array([place for place, _ in mircs])) if mircs else []
    table: list[dict[str, Any]] = []
    for number, (size, members) in enumerate(clusters, 1):
        for place, leaf in (mircs[member] for member in members):
            about = {"cluster": number, "size": size, "image": test["paths"][rows[place]], "pixels": pixels[place]}
            table.append(about | figures.leaf_row(leaf) | {"truncated": found[place].truncated})
    caption = f"{len(mircs):,} MIRCs of {name} from {sum(map(bool, found))} test images"
    caption += f", for the {source} base."
    if cut := sum(leaves.truncated for leaves in found):
        caption += f" The search of {cut} images stopped at --max-boxes {max_boxes}."
    caption += " This is the network's fall-back class, so its MIRCs mean nothing." * is_fallback
    with exhibiting(job.folder) as exhibits:
        figures.clusters(exhibits, table, caption, part)
    return {"mircs": len(mircs), "truncated_images": cut, "fallback": is_fallback, "caption": caption}
