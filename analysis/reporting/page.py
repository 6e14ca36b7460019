"""One self-contained HTML page of all that a workspace holds."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from analysis.reporting.findings import Finding, Findings, gather
from analysis.reporting.layout import SECTIONS, Section
from cache_tool.artifacts.outputs import write_output
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cache.steps import Trial
from cache_tool.errors import InputError
from cache_tool.experiments.options import Names, listed
from cache_tool.public import public


def _address(path: Path, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}" if path.is_file() else ""


def _cards(name: str, result: Finding) -> Iterator[dict[str, Any]]:
    artifact = result.artifact
    for exhibit in artifact.read_json("exhibits.json"):
        stem = exhibit["stem"]
        table, figure = f"{stem}.csv", f"{stem}.svg"
        faults = [fault for file in (table, figure)[: 1 + exhibit["drawn"]] if (fault := artifact.fault(file))]
        changed = f"Since it was made, {' and '.join(faults)}." if faults else ""
        yield {
            "section": exhibit["name"],
            "owner": name,
            "label": result.label,
            "folded": result.folded,
            "title": artifact.manifest["title"],
            "caption": " ".join(filter(None, [exhibit["caption"], result.remark, changed])),
            "file": f"{name}-{stem}",
            "csv": _address(artifact.path / table, "text/csv;charset=utf-8"),
            # As an image, an SVG can run no script and load nothing.
            "svg": exhibit["drawn"] and _address(artifact.path / figure, "image/svg+xml"),
        }


def _groups(findings: list[Findings]) -> dict[str, list[tuple[str, Section, list[dict[str, Any]]]]]:
    """The sections that have anything to show, with their names and cards. An unknown exhibit comes last."""
    every = [card for part in findings for result in part.results for card in _cards(part.name, result)]
    groups: dict[str, list[tuple[str, Section, list[dict[str, Any]]]]] = {}
    for name in dict.fromkeys([*SECTIONS, *(card["section"] for card in every)]):
        if cards := [card for card in every if card["section"] == name]:
            shown = {card["owner"] for card in cards if not card["folded"]}  # What no fuller run has stays in view.
            cards = [card | {"folded": card["folded"] and card["owner"] in shown} for card in cards]
            section = SECTIONS.get(name, Section("More", name.replace("-", " ").capitalize()))
            groups.setdefault(section.group, []).append((name, section, cards))
    return groups


@public
def report(
    workspace: Workspace, output: str | Path | None = None, *, dataset: Names | None = None, replace: bool = False
) -> Path:
    """Write one HTML page of the workspace's results. It trains nothing.

    Args:
        output: The file. The default is report.html in the workspace.
        dataset: Shows only these datasets.
        replace: Overwrites a page that was edited, or that cachetool did not write.

    Returns:
        The page's path.

    Example:
        >>> analysis.report(workspace).name
        'report.html'
    """
    return write_report(workspace, output, chosen=listed(dataset), replace=replace)


def write_report(
    workspace: Workspace,
    output: str | Path | None,
    ran: Sequence[Trial] = (),
    chosen: Sequence[str] = (),
    *,
    replace: bool,
) -> Path:
    import jinja2

    path = Path(output).expanduser().absolute() if output else workspace.path / "report.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output {path} must be the name of an .html file.")
    if not (findings := gather(workspace, ran, chosen)):
        raise InputError(
            f"{workspace.path} has no datasets. Start with `cachetool data add NAME PATH` or `cachetool demo`."
        )
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    answers = [
        (part.answer.artifact.summary["sentences"], next(_cards(part.name, part.answer)))
        for part in findings
        if part.answer
    ]
    page = environment.get_template("page.html").render(findings=findings, answers=answers, groups=_groups(findings))
    source = [hashlib.sha256(page.encode()).hexdigest()]
    write_output(workspace, path, lambda new: new.write_bytes(page.encode()), source, replace=replace)
    return path
