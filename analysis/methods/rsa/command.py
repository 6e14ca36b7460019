"""The command ``rsa``: from its options to its steps."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from analysis.methods.classes.steps import MIN_F1
from analysis.methods.rsa import MAX_STIMULI, METHODS, READINGS
from analysis.methods.rsa.steps import CLASSES, PER_CLASS, Rdms, Reference, Similarity, Stimuli
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.building import build
from cache_tool.artifacts.planning import missing
from cache_tool.artifacts.runner import Compute
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cache.steps import Trial
from cache_tool.data.image_sets import open_images
from cache_tool.errors import InputError, in_range, one_of
from cache_tool.experiments.opening import describe_inputs, open_networks
from cache_tool.experiments.options import BackboneOptions, Names, Options, TrainingOptions, flag, listed
from cache_tool.experiments.request import Request
from cache_tool.loading.origin import ALL
from cache_tool.networks.architecture import KERNELS
from cache_tool.public import public, refuse_options
from cache_tool.system.files import checksum, digest, existing_file, fingerprint, write_whole


@public
def rsa(
    workspace: Workspace,
    dataset: str | Path | None = None,
    *,
    stimuli: Any = None,
    reference: str | Path | Sequence[Any] | Mapping[str, Any] = (),
    subjects: str = "auto",
    only: Names | None = None,
    values: str = "auto",
    numbers: str = "auto",
    method: str | None = None,
    followups: bool = True,
    sample_classes: int | None = None,
    per_class: int | None = None,
    min_f1: float | None = None,
    cluster: bool = False,
    **options: Unpack[TrainingOptions],
) -> Artifact:
    """Compare every layer's representation, across sources and with your own RDMs.

    A backbone on your own stimuli needs no dataset, trains nothing, and by default covers all of its layers.

    Args:
        dataset: A name from `cachetool data add`, or a folder or CSV file.
        stimuli: A folder or CSV file of your own images, in place of test images. Python also takes a list, an
            array, a tensor or a Dataset, whose order is kept.
        reference: Files of your own RDMs. Python also takes an array, or a dictionary of named arrays.
        subjects: auto finds subjects, sessions and separate references from the files. all takes every RDM for a
            subject of one reference, and none scores each apart. unnamed keeps files and numbered axes, such as
            time, apart, and takes only an axis that has no labels for subjects.
        only: Scores only the references of these names.
        values: What the references hold: dissimilarities or similarities. auto refuses what may be similarities.
        numbers: Whether a reference's numbers for the stimuli are those in the images' names, or places in their
            sorted order: names or places. auto tries them in that order.
        method: How layers are scored against the references: pearson, spearman (the default) or cka.
        followups: Whether to include the comparisons that need follow-ups.
        sample_classes: The classes in the sample of test images. The default is 50.
        per_class: The test images of each of those. The default is 8.
        min_f1: Only classes whose F1 before scrambling is above this are ranked. The default is 0.75.
        cluster: Starts a local Dask cluster of a fitting size, unless workers or a scheduler are given.

    Returns:
        The folder of RDMs, tables and figures.

    Example:
        >>> result = analysis.rsa(workspace, "animals", erf=11, followups=False)
        >>> result.summary["images"], (result.path / "rdms.h5").exists()
        (15, True)
    """
    readings, given = {"subjects": subjects, "values": values, "numbers": numbers}, dict[str, Any](options)
    for name, choices in READINGS.items():
        one_of(flag(name), readings[name], choices)
    references = tuple(Reference(str(file), checksum(file)) for file in _files(workspace, reference))
    if not references:
        typed = {name: value for name, value in readings.items() if value != "auto"}
        refuse_options(typed | {"only": only, "method": method}, "needs --reference")
    own = stimuli is not None
    pretrained = own and bool(listed(given.get("backbone")))  # These are run whole, and need no dataset.
    sample = {"sample_classes": sample_classes, "per_class": per_class}
    refuse_options(sample if own else {}, "samples test images, which --stimuli replaces")
    contrast = {"min_f1": min_f1, "permutation_seed": given.get("permutation_seed")}
    training = {name: value for name, value in given.items() if name not in Options.__annotations__}
    if pretrained and not listed(given.get("erf")):
        seeds = {name: given.get(name) for name in ("seed", "seeds")}
        refuse_options(training | seeds, "does not apply, because nothing is trained for --backbone with --stimuli")
    elif not followups and (own or not listed(given.get("backbone"))):
        refuse_options(training, "is a setting of follow-ups, which are turned off")
    one_of("--method", method := "spearman" if method is None else method, METHODS)
    in_range("--sample-classes", sample_classes := CLASSES if sample_classes is None else sample_classes, 1, 10_000)
    in_range("--per-class", per_class := PER_CLASS if per_class is None else per_class, 1, 10_000)
    in_range("--min-f1", min_f1 := MIN_F1 if min_f1 is None else min_f1, 0, 1, whole=False)
    images = open_images(workspace, stimuli, option="--stimuli") if own else None
    networks, preambles, trials = list[Rdms](), [], tuple[Trial, ...]()
    if images and pretrained:  # The other options are left to any bases.
        inputs = {name: given.pop(name, None) for name in (*BackboneOptions.__annotations__, "layer")}
        wholes = open_networks(workspace, inputs | {"dataset": dataset})
        layers = _layers(listed(inputs["layer"]), len(wholes))
        networks = [Rdms(whole, Stimuli(images), names, True) for whole, names in zip(wholes, layers, strict=True)]
        preambles.append(describe_inputs(workspace, wholes))
    if not networks or listed(given.get("erf")):
        if dataset is None:
            raise InputError("Give --dataset, or else --backbone and --stimuli, which need none.")
        request = Request.of(workspace, dataset, list(KERNELS), TrainingOptions, **given)
        trials, preambles = request.trials, [request.preamble, *preambles]
    grouping = (subjects, tuple(listed(only)), values, numbers) if references else ("", ())
    chosen, compute = Stimuli(images or trials[0].dataset, sample_classes, per_class), Compute.of(given)
    step = Similarity(trials, chosen, followups, float(min_f1), references, method, tuple(networks), *grouping)
    if not step.contrasted:
        refuse_options(contrast, "is for the class comparison, which needs two sources, follow-ups and test images")
    if steps := missing(workspace, [step]):
        _check_inputs(workspace, step)
        passes = len({missing.group or missing.id for missing in steps if missing.kind == "rdms"})
        tasks = min(passes, len(networks) + len({trial.source.shared_pass for trial in trials}))
        if cluster and tasks > 1 and compute.workers is None and compute.scheduler is None:
            from cache_tool.artifacts.local_cluster import default_workers

            compute = replace(compute, workers=default_workers(compute.device, tasks))
    return build(workspace, [step], compute, preamble="\n".join(preambles).strip())[0]


def _layers(names: list[str], networks: int) -> list[tuple[str, ...]]:
    """For each network: all of the names, or with as many names as networks, its own."""
    paired = len(names) == networks > 1
    return [(name,) for name in names] if paired else [tuple(map(str, names)) or (ALL,)] * networks


def _files(workspace: Workspace, reference: Any) -> list[Path]:
    """Arrays are stored in the workspace, and then read like any file."""
    given = [reference] if isinstance(reference, str | Path) else reference
    if not isinstance(given, Mapping) and all(isinstance(item, str | Path) for item in given):
        return list(dict.fromkeys(existing_file("--reference", path) for path in given))
    import numpy as np

    named = given if isinstance(given, Mapping) else {"reference": given}
    arrays: dict[str, Any] = {str(name): np.asarray(values, float) for name, values in named.items()}
    key = fingerprint({name: [values.shape, digest(values.tobytes())] for name, values in arrays.items()})
    stem = re.sub(r"[^\w -]", "-", next(iter(arrays)))[:100] if len(arrays) == 1 else "reference"
    if not (file := workspace.path / "references" / key / f"{stem}.npz").exists():
        np.savez(content := io.BytesIO(), **arrays)
        with workspace.lock("references"):
            write_whole(file, content.getvalue())
    return [file]


def _check_inputs(workspace: Workspace, step: Similarity) -> None:
    """Refuse bad stimuli and references before any training."""
    count = build(workspace, [step.stimuli], quiet=True)[0].summary["images"]
    if not 3 <= count <= MAX_STIMULI:
        giving = "--stimuli has" if step.stimuli.own else "--sample-classes and --per-class give"
        raise InputError(f"{giving} {count:,} images, and RSA takes 3 to {MAX_STIMULI:,}.")
    step.read_references(workspace)
