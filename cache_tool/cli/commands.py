"""Which function each command calls, and how its result is printed."""

from importlib import import_module
from typing import Annotated

from typer import Exit, Option, Typer

import analysis
import cache_tool
import followup
from cache_tool.artifacts.records import step_types
from cache_tool.cli import printing, upkeep
from cache_tool.cli.options import add_command
from cache_tool.cli.terminal import say
from cache_tool.version import VERSION

data = Typer(help="Add, download, list and remove datasets.", no_args_is_help=True)
add_command(data, "add", cache_tool.add_data, printing.added)
add_command(data, "fetch", cache_tool.fetch_data, printing.added)
add_command(data, "remove", cache_tool.remove_data, printing.forgotten)
add_command(data, "list", cache_tool.list_data, printing.datasets)

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown")


def _version(asked: bool) -> None:
    if asked:
        say(VERSION)
        raise Exit


@app.callback()
def _program(
    version: Annotated[bool, Option("--version", help="Print the version.", callback=_version)] = False,
) -> None:
    """Ask whether a network uses where features are, or only which are present."""


app.add_typer(data, name="data")
add_command(app, "demo", analysis.demo, printing.demo)
add_command(app, "layers", cache_tool.list_layers, printing.layers)
add_command(app, "features", cache_tool.features, printing.features)
add_command(app, "train", cache_tool.train, printing.built)
add_command(app, "extract", cache_tool.extract, printing.built)
add_command(app, "followup", followup.train_followup, printing.followups, omit=["network"])
add_command(app, "ablate", followup.ablate, printing.ablation, omit=["network"])
add_command(app, "classes", analysis.classes, printing.classes)
add_command(app, "rsa", analysis.rsa, printing.similarity, cluster=True)
add_command(app, "mirc", analysis.mirc, printing.mircs)

# Any other step's command is the function of that name in the step's package, and prints its rows.
for step in step_types():
    if step.command and step.command not in [command.name for command in app.registered_commands]:
        package = import_module(step.__module__.partition(".")[0])
        add_command(app, step.command, getattr(package, step.command), printing.result)

add_command(app, "study", analysis.study, printing.page)
add_command(app, "report", analysis.report, printing.page)
add_command(app, "list", cache_tool.list_artifacts, printing.artifacts)
add_command(app, "verify", upkeep.verify, printing.verified)
add_command(app, "remove", upkeep.remove, printing.removed)
add_command(app, "prune", upkeep.prune, printing.pruned)
