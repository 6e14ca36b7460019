"""The demo: the whole job, on a drawn dataset whose answer is known."""

from pathlib import Path
from typing import Any

from analysis.studies import study
from cache_tool.artifacts.runner import Compute
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.registry import add_data, list_data
from cache_tool.data.scanning import INDEX
from cache_tool.experiments.request import Request
from cache_tool.public import public
from cache_tool.tables import Record
from followup.steps import condition_step

NAME = "demo"
CLUSTERED = "arrangement-side-by-side"
RECIPE: dict[str, Any] = {"preset": "small", "size": 80, "resize": 84, "width": 0.1875}
RECIPE |= {"epochs": 8, "batch": 16, "learning_rate": 0.01}
CONDITIONS = ("base", "spatial", "test-global")


@public
def demo(workspace: Workspace, *, report: bool = False, replace: bool = False, device: str = "auto") -> Record:
    """Run the main job on a drawn dataset whose answer is known.

    Args:
        report: Goes on to the whole study for ERF11 and ERF227, and its report.
        replace: Overwrites a report.html that was edited, or that cachetool did not write.
        device: auto, cpu, cuda or mps.

    Returns:
        A row for each condition, with its accuracy on the two kinds of class, and their ``meaning`` in a sentence.
        ``path`` is the follow-up, or the report.

    Example:
        >>> print(analysis.demo(workspace)["meaning"])  # doctest: +SKIP
    """
    import numpy as np

    from analysis.demo_images import SIDE, draw_dataset
    from cache_tool.training.predictions import load_predictions

    Compute(device)
    folder = workspace.path / "downloads" / f"{NAME}-{SIDE}px"
    with workspace.lock(f"fetch-{NAME}", "the demo's images"):
        if not folder.exists():
            draw_dataset(folder.with_name(f".{NAME}")).rename(folder)
    drawn_before = any(row["path"] == str(folder.with_name(NAME)) for row in list_data(workspace))
    add_data(workspace, NAME, folder, replace=drawn_before, **RECIPE)
    request = Request.of(workspace, NAME, [11], device=device)
    dataset, *scored = request.build([request.trial.dataset, *(condition_step(request.trial, c) for c in CONDITIONS)])
    arranged = np.array([name.startswith("arrangement") for name in dataset.read_json(INDEX)["classes"]])
    rows: list[dict[str, Any]] = []
    for condition, artifact in zip(CONDITIONS, scored, strict=True):
        predicted, labels = load_predictions(artifact)
        right = (predicted == labels).mean(0)
        kinds = {"texture": right[~arranged[labels]].mean(), "arrangement": right[arranged[labels]].mean()}
        rows.append({"condition": condition, "accuracy": artifact.accuracy} | {k: float(v) for k, v in kinds.items()})
    base, spatial, scrambled = (row["arrangement"] for row in rows)
    meaning = (
        f"On classes that differ only in where their parts are, the base scores {base:.0%} (guessing gives 33%), its "
        f"follow-up {spatial:.0%}, and that follow-up on scrambled maps {scrambled:.0%}; textures, which need no "
        f"positions, keep {rows[2]['texture']:.0%}."
    )
    path: str | Path = scored[1].path
    if report:
        small: dict[str, Any] = {"erf": "11,227", "mirc_limit": 12, "max_boxes": 300, "class_": CLUSTERED}
        path = study(workspace, NAME, replace=replace, device=device, **small)["path"]
    return Record(path=str(path), accuracy=scored[1].accuracy, rows=rows, meaning=meaning)
