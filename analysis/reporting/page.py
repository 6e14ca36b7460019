"""One self-contained HTML page of all that a workspace holds."""

import base64
import shlex
from pathlib import Path
from typing import Any

from analysis.reporting.findings import Findings, gather
from cache_tool.artifacts.records import step_types
from cache_tool.artifacts.step import Section
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cache.steps import Trial
from cache_tool.errors import InputError
from cache_tool.public import public
from cache_tool.system.files import writable, write_whole


def _address(path: Path, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}" if path.is_file() else ""


def sections() -> list[tuple[Section, str]]:
    """Every step's sections in order, each with the command that makes it."""
    found = {one: f"{step.command} {one.options}".strip() for step in step_types() for one in step.sections}
    return sorted(found.items())


def _cards(findings: Findings) -> dict[str, list[dict[str, Any]]]:
    cards: dict[str, list[dict[str, Any]]] = {}
    for artifact, remark in findings.results:
        for exhibit in artifact.read_json("exhibits.json"):
            stem = exhibit["stem"]
            table, figure = f"{stem}.csv", f"{stem}.svg"
            faults = [fault for name in (table, figure)[: 1 + exhibit["drawn"]] if (fault := artifact.fault(name))]
            changed = f"Since it was made, {' and '.join(faults)}." if faults else ""
            card = {"caption": " ".join(filter(None, [exhibit["caption"], remark, changed]))}
            card["file"] = f"{findings.name}-{stem}"
            card["csv"] = _address(artifact.path / table, "text/csv;charset=utf-8")
            # As an image, an SVG can run no script and load nothing.
            card["svg"] = exhibit["drawn"] and _address(artifact.path / figure, "image/svg+xml")
            cards.setdefault(exhibit["name"], []).append(card)
    return cards


@public
def report(workspace: Workspace, output: str | Path | None = None) -> Path:
    """Write one HTML page of the workspace's results. It trains nothing.

    Args:
        output: The file. The default is report.html in the workspace.

    Returns:
        The page's path.

    Example:
        >>> analysis.report(workspace).name
        'report.html'
    """
    return write_report(workspace, output, None)


def write_report(workspace: Workspace, output: str | Path | None, ran: Trial | None) -> Path:
    import jinja2

    path = Path(output).expanduser().absolute() if output else workspace.path / "report.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output {path} must be the name of an .html file.")
    datasets: list[dict[str, Any]] = [
        {"findings": findings, "cards": _cards(findings)} for findings in gather(workspace, ran)
    ]
    if not datasets:
        raise InputError(
            f"{workspace.path} has no datasets. Start with `cachetool data add NAME PATH` or `cachetool demo`."
        )
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    page = environment.get_template("page.html").render(
        datasets=datasets,
        sections=[
            section._asdict() | {"command": command}
            for section, command in sections()
            if any(
                section.name in one["cards"] or (one["findings"].dataset and not section.optional) for one in datasets
            )
        ],
        quote=shlex.quote,
    )
    if not path.is_file() or path.read_bytes() != page.encode():
        if not writable(path.parent):
            raise InputError(f"{path.parent} is read-only. Write the page elsewhere, with `cachetool report --output`.")
        write_whole(path, page.encode())
    return path
