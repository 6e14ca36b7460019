"""``rsa``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from analysis.sensitivity.steps import MIN_F1
from analysis.similarity import METHODS
from analysis.similarity.steps import CLASSES, PER_CLASS, Reference, Similarity, Stimuli
from cache_tool.artifacts.artifact import Artifact
from cache_tool.artifacts.building import build
from cache_tool.artifacts.planning import missing
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import InputError, in_range, one_of
from cache_tool.experiments.options import TrainingOptions
from cache_tool.experiments.request import Request
from cache_tool.networks.architecture import KERNELS
from cache_tool.public import public
from cache_tool.system.files import checksum, existing_file


@public
def rsa(
    workspace: Workspace,
    dataset: str | Path,
    *,
    stimuli: str | Path | None = None,
    reference: str | Path | Sequence[str | Path] = (),
    method: str = "spearman",
    followups: bool = True,
    sample_classes: int = CLASSES,
    per_class: int = PER_CLASS,
    min_f1: float = MIN_F1,
    cluster: bool = False,
    **options: Unpack[TrainingOptions],
) -> Artifact:
    """Compare every layer's representation, across sources and with your own RDMs.

    Args:
        dataset: A name from `cachetool data add`, or a folder or CSV file.
        stimuli: A folder of your own images, in place of test images.
        reference: Files of your own RDMs.
        method: How layers are scored against those: pearson, spearman or cka.
        followups: Whether to include the comparisons that need follow-ups.
        sample_classes: The classes in the sample of test images.
        per_class: The test images of each of those.
        min_f1: Only classes whose F1 before scrambling is above this are ranked.
        cluster: Starts a local Dask cluster of a fitting size, unless workers or a scheduler are given.

    Returns:
        The folder of RDMs, tables and figures.

    Example:
        >>> result = analysis.rsa(workspace, "animals", erf=11, followups=False)
        >>> result.summary["images"], (result.path / "rdms.h5").exists()
        (15, True)
    """
    one_of("--method", method, METHODS)
    in_range("--classes", sample_classes, 1, 10_000)
    in_range("--per-class", per_class, 1, 10_000)
    in_range("--min-f1", min_f1, 0, 1, whole=False)
    files = [
        existing_file("--reference", path) for path in ([reference] if isinstance(reference, str | Path) else reference)
    ]
    request = Request.of(workspace, dataset, list(KERNELS), TrainingOptions, **options)
    chosen = Stimuli(request.trials[0].dataset, sample_classes, per_class)
    if stimuli:
        from analysis.similarity.stimuli import folder_files

        folder = Path(stimuli).expanduser().resolve()
        chosen = replace(chosen, folder=str(folder), files=folder_files(folder))
    references = tuple(Reference(str(file), checksum(file)) for file in files)
    step = Similarity(request.trials, chosen, followups, float(min_f1), references, method)
    if steps := missing(workspace, [step]):
        _check_inputs(workspace, step)
        models = sum(lacking.kind == "rdms" for lacking in steps)
        if cluster and models and request.compute.workers is None and request.compute.scheduler is None:
            from cache_tool.artifacts.local_cluster import default_workers

            workers = default_workers(request.compute.device, min(models, len(request.trials)))
            request = replace(request, compute=replace(request.compute, workers=workers))
    return request.build([step])[0]


def _check_inputs(workspace: Workspace, step: Similarity) -> None:
    """Refuse bad stimuli and references before any training."""
    from analysis.similarity.references import read_reference
    from analysis.similarity.stimuli import MAX_STIMULI, STIMULI

    names = [row["image"] for row in build(workspace, [step.stimuli], quiet=True)[0].read_json(STIMULI)]
    if not 3 <= len(names) <= MAX_STIMULI:
        raise InputError(f"--classes and --per-class give {len(names):,} images, and RSA takes 3 to {MAX_STIMULI:,}.")
    for reference in step.references:
        read_reference(Path(reference.path), names, bool(step.stimuli.files))
