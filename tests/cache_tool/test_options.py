"""Nothing that the user types is ignored."""

import json
from collections.abc import Sequence
from pathlib import Path

import pytest
from torch import nn
from typer import Typer
from typer.main import get_command
from typer.testing import CliRunner

import cache_tool
import followup
from cache_tool import InputError
from cache_tool.cli.commands import app
from cache_tool.cli.options import add_command
from cache_tool.public import public, split_commas
from tests.kit import small_cnn


@public
def echo(workspace, images: str | Sequence[str], *, grid: int | str | Sequence[int] = (2, 7), title: str = ""):
    """Give back what was given.

    Args:
        images: Some.
        grid: Some.
        title: One.
    """
    return {"images": images, "grid": grid, "title": title}


def echoed(*words):
    program = Typer()
    add_command(program, "echo", echo, print)
    return json.loads(CliRunner().invoke(program, [*words, "--json"], catch_exceptions=False).stdout)


def test_a_list_follows_from_its_annotation_accumulates_and_takes_commas(workspace):
    typed = echoed("a", "b,c", "--grid", "3", "--title", "x,y", "--grid", "4,5")
    assert typed == {"images": ["a", "b", "c"], "grid": ["3", "4", "5"], "title": "x,y"}
    assert echo(workspace, ["a", "b,c"], grid=["3", "4,5"], title="x,y") == typed
    assert echoed("a") == {"images": "a", "grid": [2, 7], "title": ""}
    with pytest.raises(InputError, match="`title` takes one value"):
        echo(workspace, "a", title=["x", "y"])


def test_commas_never_split_a_path_that_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("cats, dogs").mkdir()
    Path("a,b,c.csv").touch()
    values = ["cats, dogs", "x", "hf:cats, dogs", "a,b,c.csv", "~/a,b,c.csv", "a", "b"]
    assert split_commas(",".join(values)) == split_commas(", ".join(values)) == values


def test_every_option_of_every_command_is_a_list_or_is_refused_the_second_time():
    program = get_command(app)
    commands = {(name,): command for name, command in program.commands.items() if name != "data"}
    commands |= {("data", name): command for name, command in program.commands["data"].commands.items()}
    for words, command in commands.items():
        for option in (option for option in command.params if option.param_type_name == "option"):
            first, second = option.opts[0], (option.secondary_opts or option.opts)[-1]
            typed = [first, second] if option.is_flag else [first, "1", f"{first}=1"]
            if not option.multiple:
                with pytest.raises(InputError, match="is given twice"):
                    program.main([*words, *typed], standalone_mode=False)
    lists = {option.name for option in commands["ablate",].params if option.multiple}
    assert lists >= {"dataset", "conditions", "erf", "backbone", "layer", "mean"} and "seed" not in lists


@pytest.mark.parametrize(
    ("command", "options", "refused"),
    [
        (cache_tool.extract, {"backbone": small_cnn(), "layer": "late", "seed": 0}, "seed"),
        (cache_tool.extract, {"size": 32}, "size"),
        (followup.train_followup, {"permutation_seed": 0}, "permutation_seed"),
        (followup.train_followup, {"kind": "linear", "network": nn.Flatten()}, "kind"),
        (followup.ablate, {"erf": 11, "conditions": "base", "epochs": 2}, "epochs"),
        (followup.ablate, {"erf": 11, "conditions": "base,spatial", "permutation_seed": 2}, "permutation_seed"),
        (followup.ablate, {"erf": 11, "conditions": "base,spatial", "repeats": 2}, "repeats"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(finished, command, options, refused):
    with pytest.raises(InputError, match=f"^`{refused}` "):
        command(finished, "tiny", **options)


def test_the_help_groups_commands_by_job_and_gives_switches_no_type():
    shown = [CliRunner().invoke(app, [*words, "--help"]).stdout for words in ([], ["data"], ["data", "add"], ["study"])]
    assert not any("bool" in text.lower() for text in shown)
    assert "Commands" not in shown[0] and shown[0].index("Look after the workspace") < shown[0].index("prune")
