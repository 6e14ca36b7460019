"""The whole study of the paper, in one plan."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from analysis.methods.classes.steps import MIN_F1, Sensitivity
from analysis.methods.mirc.steps import MAX_BOXES, MODELS, Mircs, cluster_steps
from analysis.methods.rsa.steps import Similarity, Stimuli
from analysis.reporting.page import write_report
from cache_tool import progress
from cache_tool.artifacts.building import build, preview
from cache_tool.artifacts.planning import Plan
from cache_tool.artifacts.step import Step
from cache_tool.artifacts.workspace import Workspace
from cache_tool.errors import InputError, in_range
from cache_tool.experiments.options import TrainingOptions, datasets_of
from cache_tool.experiments.request import Request, preamble_of
from cache_tool.experiments.trials import without_controls
from cache_tool.networks.architecture import KERNELS
from cache_tool.public import public
from cache_tool.tables import Record
from followup.ablation.steps import Ablation

MIRC_IMAGES = 300


@public
def study(
    workspace: Workspace,
    dataset: str | Path | Sequence[str | Path],
    *,
    mirc_limit: int = MIRC_IMAGES,
    max_boxes: int = MAX_BOXES,
    class_: str | None = None,
    min_f1: float = MIN_F1,
    drop_caches: bool | None = None,
    dry_run: bool = False,
    replace: bool = False,
    **options: Unpack[TrainingOptions],
) -> Record:
    """Run every analysis of the paper and write the report, by default for all five ERFs and the wide control.

    Args:
        dataset: A name from `cachetool data add`, or a folder or CSV file. Several are also compared.
        mirc_limit: The test images in the MIRC histograms.
        max_boxes: The most crops of one image that galleries and clusters try.
        class_: The class whose MIRCs are clustered.
        min_f1: Only classes whose F1 before scrambling is above this are ranked.
        drop_caches: Whether to delete each new cache after its follow-ups. By default that depends on the free disk.
        dry_run: Prints the plan and stops.
        replace: Overwrites a report.html that was edited, or that cachetool did not write.

    Returns:
        The report's ``path``, each analysis's folder under ``results``, and the plan as ``rows``.

    Example:
        >>> plan = analysis.study(workspace, "animals", erf=[11, 47], dry_run=True)
        >>> "bases" in plan.table["kind"].values, plan["path"]
        (True, None)
    """
    in_range("--mirc-limit", mirc_limit, 1, 10**8)
    in_range("--max-boxes", max_boxes, 50, 10**7)
    in_range("--min-f1", min_f1, 0, 1, whole=False)
    names = datasets_of(dataset)
    requests = [Request.of(workspace, name, [*KERNELS, "11-wide"], TrainingOptions, **options) for name in names]
    if class_ is not None and len(requests) > 1:
        raise InputError("--class belongs to one --dataset, and several are given.")
    parts = [_analyses(request, mirc_limit, max_boxes, class_, float(min_f1)) for request in requests]
    targets, compute, preamble = [step for own in parts for step in own], requests[0].compute, preamble_of(requests)
    if dry_run:
        plan = preview(workspace, targets, compute, drop_caches)
        progress.listener.note(f"{preamble}\n{plan.describe()}" if plan.steps else "Nothing is left to build.")
        return Record(_summary(plan), path=None)
    found: dict[str, Any] = {"rows": [], "seconds": 0, "drop_caches": bool(drop_caches), "bytes": 0, "device": None}
    build(
        workspace,
        targets,
        compute,
        preamble=preamble,
        drop_caches=drop_caches,
        planned=lambda plan: found.update(_summary(plan)),
    )
    results = {
        f"{request.trials[0].dataset.name} " * (len(requests) > 1) + step.kind: str(workspace.get(step).path)
        for request, own in zip(requests, parts, strict=True)
        for step in own
    }
    page = write_report(workspace, None, [request.trials[0] for request in requests], replace=replace)
    return Record(found, path=str(page), results=results)


def _analyses(request: Request, mirc_limit: int, max_boxes: int, class_: str | None, min_f1: float) -> list[Step]:
    trials = without_controls(request.trials)
    data, name = trials[0].dataset, request.class_names()[0] if class_ is None else class_
    clusters = cluster_steps(trials, request.class_label(name), name, max_boxes)
    return [
        Ablation(request.trials),
        Sensitivity(trials, min_f1),
        Similarity(trials, Stimuli(data), min_f1=min_f1),
        Mircs(trials, MODELS, max_boxes, min(mirc_limit, data.test), clusters),
    ]


def _summary(plan: Plan) -> dict[str, Any]:
    sizes = {"seconds": plan.seconds(plan.steps), "bytes": round(plan.disk), "drop_caches": plan.drop_caches}
    return {"rows": plan.rows(), "device": plan.processor.device} | sizes
