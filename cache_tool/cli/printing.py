"""Each command's result, for people."""

from typing import Any

from cache_tool import progress
from cache_tool.artifacts.artifact import Artifact
from cache_tool.cli.terminal import percent, say, table
from cache_tool.recipe import describe
from cache_tool.tables import distinct
from followup.fit import UNFITTED

Fields = dict[str, Any]


def _notes(artifact: Artifact) -> None:
    for note in artifact.notes:
        say(note)


def _notes_and_path(artifact: Artifact) -> None:
    _notes(artifact)
    say(f"Tables and figures: {artifact.path}")


def result(artifact: Artifact) -> None:
    """Its rows, with each interval beside its value."""

    def cell(row: Fields, name: str) -> Any:
        bare = name in ("accuracy", "difference")
        ends = [row.get(f"{name}_{end}", row.get(end) if bare else None) for end in ("low", "high")]
        return row.get(name) if None in ends else f"{row[name]:.3f} [{ends[0]:.3f}, {ends[1]:.3f}]"

    for rows in filter(None, (artifact.rows, *map(artifact.summary.get, ("scrambled", "differences")))):
        names = dict.fromkeys(name for row in rows for name in row if not name.endswith(("low", "high", "one_answer")))
        table([{name: cell(row, name) for name in names} for row in rows])
    _notes_and_path(artifact)


def reliance(artifact: Artifact) -> None:
    """A line for each network, set and layer, and a column for each grid or change."""
    rows = artifact.rows
    main = "similarity" if any(row["similarity"] is not None for row in rows) else "agreement"
    about = ["source", *["images"] * (len(distinct(rows, "images")) > 1), "layer"]
    lines: dict[tuple[str, ...], Fields] = {}
    for row in (row for row in rows if row["change"] != "none"):
        line = lines.setdefault(tuple(row[name] for name in about), {name: row[name] for name in about})
        cell = None
        if row[main] is not None and row["note"] != "cannot matter":
            cell = f"{row[main]:.2f}" + ("" if row["control"] is None else f" ({row['control']:.2f})")
            cell += "" if row["kappa"] is None else f" / {row['kappa']:.2f}"
        line[f"{row['grid']}x{row['grid']}" if row["change"] == "shuffle" else row["change"]] = (
            f"{cell}, {row['note']}" if cell and row["note"] else cell or row["note"]
        )
    extras = (("control", " (its control)"), ("kappa", " / kappa"))
    legend = main.title() + "".join(text for name, text in extras if any(row[name] is not None for row in rows))
    say(f"{legend}. 1 is no change. results.csv has the intervals and the other measures.")
    table(list(lines.values()), list(dict.fromkeys(name for line in lines.values() for name in line)))
    _notes_and_path(artifact)


def added(fields: Fields) -> None:
    if not (rows := fields.get("rows")):
        say(f"{fields['name']} is in {fields['path']}")
        return
    table(rows[:25])
    if len(rows) > 25:
        say(f"... and {len(rows) - 25:,} more classes (--json lists all)")
    say(f"{fields['name']}: {len(rows):,} classes, {fields['train']:,} training and {fields['test']:,} test images")
    say(f"Layout: {fields['layout']}. Split: {fields['split']}.\nRecipe: {describe(fields['recipe'])}")
    for reason, paths in fields["skipped"].items():
        say(f"Skipped {len(paths):,} ({reason}): {', '.join(paths[:5])}{', ...' * (len(paths) > 5)}")
    if both := fields["in_both_splits"]:
        say(f"Test images that are also in the training split: {len(both):,}, such as {both[0][1]} = {both[0][0]}")
    for note in fields["notes"]:
        say(note)


def forgotten(fields: Fields) -> None:
    say(f"Removed the dataset {fields['name']}. Its images stay in {fields['path']}, and its results in the workspace.")


def datasets(fields: Fields) -> None:
    table([row | {"recipe": describe(row["recipe"])} for row in fields["rows"]])
    if not fields["rows"]:
        say("No datasets yet. Add one with `cachetool data add NAME PATH`.")


def built(artifact: Artifact) -> None:
    scores = [name for name in ("accuracy", "balanced_accuracy") if artifact.rows[0][name] is not None]
    table(
        [row | {name: percent(row[name]) for name in scores} for row in artifact.rows],
        ["source", "seed", *scores, "path"],
    )
    if precision := artifact.summary.get("precision"):
        size = artifact.manifest["bytes"]
        say(
            f"{progress.size(size)}, {artifact.summary['float32_bytes'] / size:.1f}x smaller than float32, "
            f"with {precision['bits']} bits and at most {precision['error']:.2%} error on the checked maps."
        )


def _mark(row: Fields) -> str:
    return "" if row.get("fitted", True) else f" {UNFITTED}"


def _mean(row: Fields) -> str:
    spread = "" if row["sd"] is None else f" ± {100 * row['sd']:.1f}"
    return f"{100 * row['accuracy']:.1f}{spread}{_mark(row)}"


def followups(artifact: Artifact) -> None:
    swept = "means" in artifact.summary
    rows: list[Fields] = [
        row
        | {"training": percent(row["train_accuracy"]), "validation": percent(row["validation_accuracy"])}
        | {"accuracy": _mean(row) if swept else f"{percent(row['accuracy'])}{_mark(row)}"}
        | {"chosen": "yes" if row.get("chosen") else None, "balanced": percent(row["balanced_accuracy"])}
        for row in (artifact.summary["means"] if swept else artifact.rows)
    ]
    scores = [
        name for name in ("training", "validation", "chosen", "accuracy", "balanced") if any(r[name] for r in rows)
    ]
    if swept:
        say("Test accuracy (%)" + ", mean ± SD over seeds" * any(row["seeds"] > 1 for row in rows))
        varied = [name for name in ("optimizer", "weight_decay") if len(distinct(rows, name)) > 1]
        table(rows, ["source", "scramble", *varied, "learning_rate", "seeds", *scores])
        _notes_and_path(artifact)
    else:
        table(rows, ["source", "seed", *scores, "feed", "path"])
        _notes(artifact)


def _change(row: Fields) -> str:
    return f"{100 * row['difference']:+.1f} [{100 * row['low']:+.1f}, {100 * row['high']:+.1f}]{_mark(row)}"


def _conditions(summary: Fields) -> None:
    means: dict[str, Fields] = {}
    for row in summary["means"]:
        means.setdefault(row["source"], {"source": row["source"]})[row["condition"]] = _mean(row)
    seeds = summary["means"][0]["seeds"]
    say("Test accuracy (%)" + (f", mean ± SD over {seeds} seeds" if seeds > 1 else ""))
    table(list(means.values()))
    if "balanced_accuracy" in summary["means"][0]:
        for row in summary["means"]:
            means[row["source"]][row["condition"]] = f"{100 * row['balanced_accuracy']:.1f}"
        say("The classes are uneven. Balanced accuracy (%), the mean of each class's own")
        table(list(means.values()))
    differences: dict[str, Fields] = {}
    for row in summary["differences"]:
        cell = _change(row)
        differences.setdefault(row["source"], {"source": row["source"]})[f"{row['condition']} - {row['minus']}"] = cell
    if differences:
        say("Paired differences (points), with 95% intervals")
        table(list(differences.values()))


def ablation(artifact: Artifact) -> None:
    for name, summary in artifact.summary.get("datasets", {"": artifact.summary}).items():
        if name:
            say(f"The dataset {name}")
        _conditions(summary)
    if between := artifact.summary.get("between"):
        say("The first dataset minus the second (points): in the base's accuracy, and in each condition's difference")
        table([row | {"difference": _change(row)} for row in between], list(between[0])[:-2])
    _notes_and_path(artifact)


def classes(artifact: Artifact) -> None:
    table(
        [row for row in artifact.rows if row["group"]], ["source", "group", "class", "f1_before", "f1_after", "ratio"]
    )
    say("Paired tests of F1, on the half of the test images that did not choose the groups")
    table(artifact.summary["tests"])
    _notes_and_path(artifact)


def similarity(artifact: Artifact) -> None:
    summary = artifact.summary
    if summary["reference"]:
        say(f"R² on the RDMs of {summary['reference']}, over {summary['images']} images")
        table([row | {"followup": "yes" if row["followup"] else "no"} for row in artifact.rows])
    if summary.get("contrast"):
        say("R² on sensitive less insensitive classes")
        table(summary["contrast"])
    lines: dict[tuple[str, ...], Fields] = {}
    for row in summary.get("scores", []):
        about = {name: row[name] for name in ("reference", "network", "depth")}
        lines.setdefault(tuple(about.values()), about)[row["pooling"] or "map"] = f"{row['score']:.3f}"
    if lines:
        say("Match to each reference: of the whole map, and after pooling over a grid or over all positions (gap)")
        table(list(lines.values()), list(dict.fromkeys(name for line in lines.values() for name in line)))
    _notes_and_path(artifact)


def layers(fields: Fields) -> None:
    rows = [
        {
            "layer": row["layer"],
            "channels x height x width": " x ".join(map(str, row["shape"])),
            "receptive field": "unknown"
            if row["receptive_field"] is None
            else f"{row['receptive_field']} px" + " (whole image)" * row["whole_image"],
            "position embeddings": "yes" if row["embeds_position"] else "no",
            "position R²": None if row["position_r2"] is None else f"{row['position_r2']:.2f}",
            "steps": row["steps"],
            "cache per image and view": progress.size(row["bytes_per_view"]),
        }
        for row in fields["rows"]
    ]
    table(rows)
    if any(row["whole_image"] or row["embeds_position"] for row in fields["rows"]):
        say(
            "Where a layer sees the whole image or carries position embeddings, each vector can describe the\n"
            "arrangement by itself. Scrambling then understates the use of positions."
        )


def page(fields: Fields) -> None:
    if fields["path"]:
        say(f"Report: {fields['path']}")


def demo(fields: Fields) -> None:
    table([row | {key: percent(row[key]) for key in ("accuracy", "texture", "arrangement")} for row in fields["rows"]])
    say(fields["meaning"])
    if fields["path"].endswith(".html"):
        page(fields)


def artifacts(fields: Fields) -> None:
    def parents(names: list[str]) -> str:
        keys = [f"{name.partition('/')[0]}/{name[-16:-10]}" for name in dict.fromkeys(names)]
        return " ".join(keys[:3]) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")

    rows = [
        row
        | {
            "state": "superseded" if row["superseded"] and row["state"] == "ok" else row["state"],
            "size": progress.size(row["bytes"]),
            "accuracy": percent(row["accuracy"]),
            "parents": parents(row["parents"]),
        }
        for row in fields["rows"]
    ]
    table(rows, ["name", "state", "size", "accuracy", "parents"])
    say(f"{len(rows)} artifacts, {progress.size(sum(row['bytes'] for row in rows))}, in {fields['path']}")


def verified(fields: Fields) -> None:
    for row in fields["rows"]:
        say(f"{row['name']}: {'; '.join(row['damage'])}\n  {row['outcome']}")
        if row["kept"]:
            say(f"  Its added and changed files are in {row['kept']}")
    if not fields["rows"]:
        say("Every checksum matches.")


def removed(fields: Fields) -> None:
    say(
        f"Removed {fields['name']} ({progress.size(fields['bytes'])})." if fields["removed"] else "Nothing was removed."
    )


def pruned(fields: Fields) -> None:
    count = len(fields["rows"])
    say(f"Freed {progress.size(fields['bytes'])}, in {count} artifacts." if count else "Nothing was removed.")


def features(artifact: Artifact) -> None:
    table([row | {"shape": " x ".join(map(str, row["shape"]))} for row in artifact.rows])
    _notes(artifact)
    say(f"Features: {artifact.summary['output'] or artifact.path}")
