"""The demo: the whole job, on a drawn dataset whose answer is known."""

from pathlib import Path
from typing import Any

from analysis.studies import study
from cache_tool.artifacts.runner import Compute
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.registry import add_data
from cache_tool.data.steps import INDEX
from cache_tool.request import Request
from followup.steps import condition_step

NAME = "demo"
CLUSTERED = "arrangement-side-by-side"
RECIPE: dict[str, Any] = {"preset": "small", "size": 86, "resize": 90, "epochs": 10, "batch": 32, "learning_rate": 0.02}
CONDITIONS = ("base", "spatial", "test-global")


def demo(workspace: Workspace, *, report: bool = False, device: str = "auto") -> dict[str, Any]:
    """Draw the dataset, train on it, and return each condition's accuracy on the two kinds of class.

    With ``report``, go on to the whole study for ERF11 and ERF227; ``path`` is then its report.
    """
    import numpy as np

    from analysis.drawing import draw_dataset
    from cache_tool.networks.predictions import load_predictions

    Compute(device)
    folder = workspace.path / "downloads" / NAME
    with workspace.lock(f"fetch-{NAME}", "the demo's images"):
        if not folder.exists():
            draw_dataset(folder.with_name(f".{NAME}")).rename(folder)
    add_data(workspace, NAME, folder, **RECIPE)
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
        path = study(workspace, NAME, erf="11,227,11-wide", mirc_limit=18, class_=CLUSTERED, device=device)["path"]
    return {"path": str(path), "accuracy": scored[1].accuracy, "rows": rows, "meaning": meaning}
