"""Which of an image's MIRCs are findings, and the result for one picture of the user's."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from analysis.methods.mirc import figures
from analysis.methods.mirc.search import LEVELS, Leaves, Mirc, Searcher
from analysis.methods.single_image import glance_at
from cache_tool.images.images import Images
from cache_tool.models.model import Model
from cache_tool.results.result import Exhibit, Result
from cache_tool.tables import Row, Rows

BLANK = 8  # A patch whose values span no more than this, of 255, shows nothing.
_REMARKS = {  # Each is made if some row has that value in that column.
    ("level", LEVELS): f"Crops of level {LEVELS} are not cut further, so they need not be minimal.",
    ("truncated", True): "Some searches stopped at --max-boxes, so smaller crops may exist.",
    ("fallback", True): "A network also gives its fall-back class to a blank image, so that class has no finding.",
}


def leaf_row(leaf: Mirc) -> Row:
    return {"level": leaf.level, "probability": leaf.probability, **dict(zip(figures.SIDES, leaf.box, strict=True))}


def findings(picture: np.ndarray, leaves: Leaves, fallback: bool, why: str = "misclassified") -> tuple[list[Row], Row]:
    """The MIRCs that show something, and the columns of the best or a note. ``why`` is for an unrecognised image."""
    mircs = []
    for leaf in () if fallback else leaves:
        if np.ptp(figures.patch(picture, leaf.box), axis=(0, 1)).max() > BLANK:
            child = leaves.failing.get(leaf)
            failing = {f"child_{key}": value for key, value in leaf_row(child).items()} if child else {}
            mircs.append(leaf_row(leaf) | failing | {"gap": child and leaf.probability - child.probability})
    best = {key: value for key, value in mircs[0].items() if not key.startswith("child")} if mircs else {"level": None}
    why = (
        "fall-back class" if fallback else "cut short" if leaves.truncated else "only blank patches" if leaves else why
    )
    return mircs, {"fallback": fallback} | best | {"truncated": leaves.truncated, "note": None if mircs else why}


def remarks(cells: Rows) -> list[str]:
    return [remark for (key, value), remark in _REMARKS.items() if any(cell[key] == value for cell in cells)]


def explain(
    models: Iterable[tuple[str, Model]], image: Images, class_: str | None, max_boxes: int, min_probability: float,
    cautions: Sequence[str] = (),
) -> Result:  # fmt: skip
    """The MIRCs of one image. Each model comes with its condition, which is empty for a whole network."""
    cells, pictures, tables, notes = list[Row](), list[np.ndarray](), list[Rows](), list[str]()
    for condition, model in models:
        searcher, kind = Searcher(model, min_probability), model.classifier.kind
        glance = glance_at(image, model, searcher.logits, class_)
        name, label, rule = model.classes[glance.label], torch.tensor([glance.label]), searcher.rule
        chosen = bool(rule._replace(min_probability=0).judge(glance.logits[None], label) >= 0)
        blank = float(rule.judge(searcher.blank_logits(glance.pixels), label))
        fallback, leaves = blank >= 0, Leaves()
        notes += [str(rule), *glance.notes]
        if 0 < min_probability <= 1 / len(model.classes) and not rule.multi_label:
            notes.append(f"The first of {len(model.classes)} classes always has that much. See --min-probability.")
        if not chosen or glance.probability < min_probability:
            cause = f"--min-probability is {min_probability:g}" if chosen else f"it answers {glance.predicted}"
            who, chance = f"{model.name} {condition}".strip(), f"it gives that class {glance.probability:.1%}"
            notes.append(f"{who} does not recognise the whole of {image.name} as {name}: {chance}, and {cause}.")
        elif not fallback:
            _, (leaves,) = searcher.leaves(image, [glance.label], bound=max_boxes)
        elif not condition and blank < glance.probability:
            notes.append(f"{model.name} gives {name} {blank:.3f} when blank. Set --min-probability above that.")
        mircs, best = findings(glance.picture, leaves, fallback, "too unsure" if chosen else "misclassified")
        gaps = [row["gap"] for row in mircs if row["gap"] is not None]
        about = {"source": model.name, "model": condition or ("own head" if kind == "head" else f"{kind} read-out")}
        cell = about | {"readout": kind, "class": name, "whole_probability": glance.probability}
        cells.append(cell | {"mircs": len(mircs), "mean_gap": float(np.mean(gaps)) if gaps else None} | best)
        pictures.append(glance.picture)
        tables.append([about | row for row in mircs])
    notes = list(dict.fromkeys([*notes, *remarks(cells), *cautions]))
    caption = f"The smallest crops of {image.name} that are recognised, each beside the best of its four smaller crops."
    gapped = [cell for cell in cells if cell["mean_gap"] is not None]
    if means := "; ".join(f"{100 * c['mean_gap']:.0f} points for {c['source']} ({c['model']})" for c in gapped):
        caption += f" The recognition gap is the probability lost between the two. Its mean is {means}."
    exhibit = Exhibit("mirc-image", " ".join([caption, *notes]), cells, figures.pairs(cells, pictures, tables))
    return Result({"rows": cells, "notes": notes}, [exhibit], {"mircs.csv": [row for rows in tables for row in rows]})
