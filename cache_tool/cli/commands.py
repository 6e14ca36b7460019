"""Which function each command calls, and how its result is printed."""

from typing import Annotated

from typer import Exit, Option, Typer

import analysis
import cache_tool
import followup
from cache_tool.cli import printing, upkeep
from cache_tool.cli.options import Group, add_command
from cache_tool.cli.terminal import say
from cache_tool.version import VERSION

START, NETWORKS, TRAINING = "Start here", "Examine a network as it is", "Train bases and follow-ups"
ANALYSES, UPKEEP = "Analyse and report", "Look after the workspace"

data = Typer(cls=Group, help="Add, download, list and remove datasets.", no_args_is_help=True)
add_command(data, "add", cache_tool.add_data, printing.added)
add_command(data, "fetch", cache_tool.fetch_data, printing.added)
add_command(data, "remove", cache_tool.remove_data, printing.forgotten)
add_command(data, "list", cache_tool.list_data, printing.datasets)

app = Typer(
    cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)


def _version(asked: bool) -> None:
    if asked:
        say(VERSION)
        raise Exit


@app.callback()
def _program(
    version: Annotated[bool, Option("--version", help="Print the version.", callback=_version)] = False,
) -> None:
    """Ask whether a network uses where features are, or only which are present."""


add_command(app, "demo", analysis.demo, printing.demo, START)
app.add_typer(data, name="data", rich_help_panel=START)

add_command(app, "layers", cache_tool.list_layers, printing.layers, NETWORKS)
add_command(app, "features", cache_tool.features, printing.features, NETWORKS)
add_command(app, "evaluate", followup.evaluate, printing.result, NETWORKS)
add_command(app, "reliance", analysis.reliance, printing.reliance, NETWORKS)
add_command(app, "shape", analysis.shape, printing.result, NETWORKS)
add_command(app, "evidence", analysis.evidence, printing.result, NETWORKS)

add_command(app, "train", cache_tool.train, printing.built, TRAINING)
add_command(app, "extract", cache_tool.extract, printing.built, TRAINING)
add_command(app, "followup", followup.train_followup, printing.followups, TRAINING, omit=["network"])
add_command(app, "ablate", followup.ablate, printing.ablation, TRAINING, omit=["network"])

add_command(app, "classes", analysis.classes, printing.classes, ANALYSES)
add_command(app, "rsa", analysis.rsa, printing.similarity, ANALYSES, cluster=True)
add_command(app, "mirc", analysis.mirc, printing.result, ANALYSES)
add_command(app, "study", analysis.study, printing.page, ANALYSES)
add_command(app, "report", analysis.report, printing.page, ANALYSES)

add_command(app, "list", cache_tool.list_artifacts, printing.artifacts, UPKEEP)
add_command(app, "verify", upkeep.verify, printing.verified, UPKEEP)
add_command(app, "remove", upkeep.remove, printing.removed, UPKEEP)
add_command(app, "prune", upkeep.prune, printing.pruned, UPKEEP)
