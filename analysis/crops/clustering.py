"""What a class's MIRCs have in common: k-means on their pooled features (the paper's Figure A.3)."""

from typing import Any

import numpy as np
import torch
from sklearn.cluster import KMeans

from analysis.crops import figures
from analysis.crops.levels import Model, sample_order
from analysis.crops.search import enlarge
from analysis.crops.steps import CLUSTER_IMAGES, Clusters
from cache_tool.artifacts.job import Job
from cache_tool.artifacts.step import Summary
from cache_tool.data.centres import centre_crops
from cache_tool.data.steps import INDEX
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


def cluster_class(step: Clusters, job: Job) -> Summary:
    test = job.parent(step.trial.dataset).read_json(INDEX)["splits"]["test"]
    labels = np.array(test["labels"])
    order = sample_order(labels)
    rows = order[labels[order] == step.label][:CLUSTER_IMAGES].tolist()
    pixels = centre_crops(job.parent(step.trial.images).path, rows, step.trial.source.preprocessing)
    with computing(job.device) as device:
        model = Model(step.trial, "base", job, device)
        found = model.leaves(pixels, [step.label] * len(rows), bound=step.max_boxes)
        mircs = [(place, leaf) for place, leaves in enumerate(found) for leaf in leaves]
        images = list(model.images(pixels))
        patches = [(images[place], leaf.box) for place, leaf in mircs]
        batches = (
            enlarge(patches[n : n + model.batch], pixels.shape[1:3]) for n in range(0, len(patches), model.batch)
        )
        features = [pool(model.features(batch)).cpu() for batch in batches]
        is_fallback = bool(rows) and 2 * model.fallback(pixels).count(step.label) > len(rows)
    clusters = nearest_members(torch.cat(features).numpy(), np.array([place for place, _ in mircs])) if mircs else []
    table: list[dict[str, Any]] = []
    for number, (size, members) in enumerate(clusters, 1):
        for place, leaf in (mircs[member] for member in members):
            about = {"cluster": number, "size": size, "image": test["paths"][rows[place]], "pixels": pixels[place]}
            table.append(about | figures.leaf_row(leaf) | {"truncated": found[place].truncated})
    caption = f"{len(mircs):,} MIRCs of {step.name} from {sum(map(bool, found))} test images"
    caption += f", for the {step.trial.source.label} base."
    if cut := sum(leaves.truncated for leaves in found):
        caption += f" The search of {cut} images stopped at --max-boxes {step.max_boxes}."
    caption += " This is the network's fall-back class, so its MIRCs mean nothing." * is_fallback
    with exhibiting(job.folder) as exhibits:
        figures.clusters(exhibits, table, caption, step.key[:6])
    return {"mircs": len(mircs), "truncated_images": cut, "fallback": is_fallback, "caption": caption}
